extends: imagenet
title: ImageNet-C, published or made from the clean val set
credit: Hendrycks and Dietterich; Russakovsky et al.
source: https://github.com/hendrycks/robustness
layout: imagenet-c
folder: ImageNet-C
parts: {report: .}
corruption: snow:5
clean_set: imagenet
source_set: imagenet
instructions: >
  Unpack the archives linked at github.com/hendrycks/robustness to
  ImageNet-C/<corruption>/<severity>/<WordNet id>/ under the data root.
