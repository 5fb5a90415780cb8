extends: svhn
title: SVHN's training set, as outliers for ImageNet and VisDA
parts: {report: train_32x32.mat}
images: 73257
downloads:
  - file: train_32x32.mat
    url: http://ufldl.stanford.edu/housenumbers/train_32x32.mat
    checksum: md5:e26dedcc434d2e4c54c9b2d4a06d8373
