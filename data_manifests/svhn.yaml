title: SVHN's test set, as outliers for CIFAR
credit: Netzer, Wang, Coates, Bissacco, Wu and Ng
terms: non-commercial use
source: http://ufldl.stanford.edu/housenumbers/
layout: svhn
folder: svhn
parts: {report: test_32x32.mat}
images: 26032
outliers_stay_clean: true
classes: [zero, one, two, three, four, five, six, seven, eight, nine]
downloads:
  - file: test_32x32.mat
    url: http://ufldl.stanford.edu/housenumbers/test_32x32.mat
    checksum: md5:eb5a983be6a315427106f1b164d9cef3
kind: full
