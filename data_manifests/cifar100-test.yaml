extends: cifar100
title: CIFAR-100's test set, with its training set as source images
source: https://www.cs.toronto.edu/~kriz/cifar.html
layout: cifar
folder: cifar-100-python
parts: {report: test, source: train}
shares: ""
images: 10000
checksum: ""
instructions: ""
downloads:
  - file: cifar-100-python.tar.gz
    url: https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz
    checksum: md5:eb9058c3a382ffc7106e4002c42a8d85
    strip: cifar-100-python
kind: full
