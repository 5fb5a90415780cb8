extends: imagenet
title: ImageNet-R, renditions of 200 ImageNet classes
credit: Hendrycks et al.
terms: see the makers' page
source: https://github.com/hendrycks/imagenet-r
folder: imagenet-r
parts: {report: .}
images: 30000
keep: imagenet-r
source_set: imagenet
instructions: ""
downloads:
  - file: imagenet-r.tar
    url: https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar
    checksum: md5:a61312130a589d0ca1a8fca1f2bd3337
    strip: imagenet-r
