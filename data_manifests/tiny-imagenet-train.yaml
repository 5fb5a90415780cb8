title: the 20 Tiny-ImageNet classes that OWTTT takes as outliers for CIFAR
credit: Stanford CS231n; Russakovsky et al.
terms: ImageNet's, non-commercial research
source: http://cs231n.stanford.edu/
layout: tiny-imagenet
folder: tiny-imagenet-200-full
parts: {report: train}
images: 100000
outliers_stay_clean: true
keep: [n03544143, n03255030, n04532106, n02669723, n02321529, n02423022, n03854065, n02509815, n04133789,
  n03970156, n01882714, n04023962, n01768244, n04596742, n03447447, n03617480, n07720875, n02125311,
  n02793495, n04532670]
downloads:
  - file: tiny-imagenet-200.zip
    url: http://cs231n.stanford.edu/tiny-imagenet-200.zip
    checksum: md5:90528d7ca1a48142e341f4ef8d21d0de
    strip: tiny-imagenet-200
kind: full
