title: 1,024 ImageNet val images, resized to 227 x 227 and re-encoded
credit: Russakovsky et al.
terms: non-commercial research
source: >
  https://github.com/VeriSilicon/acuity-dataset/tree/aded2e9f22cd8fe0745aa57356c68cb95457aad9/ILSVRC2012_VAL_SET/data
layout: folders
folder: imagenet
parts: {report: val}
shares: {tune: 1/4, report: 3/4}
images: 1024
checksum: sha256:a8977e8c9cc73d7bb96ae7568ceb595bbd0d1188120faf459f9c402208626cb9
frame: 224
classes: imagenet
kind: sample
instructions: Set VLODTTA_DATA to the directory that holds the samples (docs/data.md).
