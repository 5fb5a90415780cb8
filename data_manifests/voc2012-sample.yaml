title: 100 images of PASCAL VOC 2012
credit: Everingham, Van Gool, Williams, Winn and Zisserman
terms: Flickr's terms for each image
source: >
  https://github.com/rafaelpadilla/review_object_detection_metrics/tree/2efe66d2c4b89e4fcc64e490d4caced2096f03aa/data/database
layout: voc
folder: voc2012
parts: {report: ImageSets/Main/val.txt}
shares: {tune: 1/3, report: 2/3}
images: 100
checksum: sha256:c23dd70be7cf7e6812cbe26bb5b369a974fc770ddbdab0d04b21c3b202db3c71
classes: [aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, dining table, dog, horse,
  motorbike, person, potted plant, sheep, sofa, train, tv monitor]
kind: sample
instructions: Set VLODTTA_DATA to the directory that holds the samples (docs/data.md).
