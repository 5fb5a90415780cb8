title: MNIST's test set, split for tuning and reporting
credit: LeCun, Cortes and Burges
terms: see the makers' page
source: http://yann.lecun.com/exdb/mnist/
kind: sample
layout: mnist
folder: mnist
parts: {report: t10k-images-idx3-ubyte.gz}
needs: [t10k-labels-idx1-ubyte.gz]
shares: {tune: 1/4, report: 3/4}
images: 10000
outliers_stay_clean: true
classes: [zero, one, two, three, four, five, six, seven, eight, nine]
downloads:
  - file: t10k-images-idx3-ubyte.gz
    url: https://ossci-datasets.s3.amazonaws.com/mnist/t10k-images-idx3-ubyte.gz
    checksum: md5:9fb629c4189551a2d022fa330f9573f3
  - file: t10k-labels-idx1-ubyte.gz
    url: https://ossci-datasets.s3.amazonaws.com/mnist/t10k-labels-idx1-ubyte.gz
    checksum: md5:ec29112dd5afa0611ce80d1b7f02629c
