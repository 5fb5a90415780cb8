extends: mnist-test
title: MNIST's training set, as outliers for ImageNet and VisDA
parts: {report: train-images-idx3-ubyte.gz}
images: 60000
needs: [train-labels-idx1-ubyte.gz]
downloads:
  - file: train-images-idx3-ubyte.gz
    url: https://ossci-datasets.s3.amazonaws.com/mnist/train-images-idx3-ubyte.gz
    checksum: md5:f68b3c2dcbeaaa9fbdd348bbdeb94873
  - file: train-labels-idx1-ubyte.gz
    url: https://ossci-datasets.s3.amazonaws.com/mnist/train-labels-idx1-ubyte.gz
    checksum: md5:d53e105ee54ea40749a09fcbcd1e9432
kind: full
