title: ImageNet's val set, with its training set as source images
credit: Russakovsky et al.
terms: non-commercial research; needs an account
source: https://image-net.org/
layout: folders
folder: ILSVRC2012
parts: {report: val, source: train}
images: 50000
frame: 224
classes: imagenet
instructions: >
  With an account at image-net.org, put ILSVRC2012_img_val.tar and ILSVRC2012_devkit_t12.tar.gz in
  ILSVRC2012/ under the data root, and let torchvision.datasets.ImageNet(that folder, "val") sort them into
  val/<WordNet id>/. Source images go in train/<WordNet id>/. A link to a copy will do.
kind: full
