extends: cifar10
title: CIFAR-10's test set, with its training set as source images
source: https://www.cs.toronto.edu/~kriz/cifar.html
layout: cifar
folder: cifar-10-batches-py
parts: {report: test_batch, source: data_batch_1}
shares: ""
images: 10000
checksum: ""
instructions: ""
downloads:
  - file: cifar-10-python.tar.gz
    url: https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz
    checksum: md5:c58f30108f718f92721af3b95e74349a
    strip: cifar-10-batches-py
kind: full
