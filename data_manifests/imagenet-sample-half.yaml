extends: imagenet-sample
title: the ImageNet sample's 500 even-numbered classes
keep: even
