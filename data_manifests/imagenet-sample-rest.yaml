extends: imagenet-sample
title: its 500 odd-numbered classes, as near outliers
keep: odd
