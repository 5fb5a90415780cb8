title: PASCAL VOC 2007 test; with corruptions, PASCAL-C
credit: Everingham, Van Gool, Williams, Winn and Zisserman
terms: Flickr's terms for each image
source: http://host.robots.ox.ac.uk/pascal/VOC/voc2007/
layout: voc
folder: VOCdevkit/VOC2007
parts: {report: ImageSets/Main/test.txt}
images: 4952
classes: [aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, dining table, dog, horse,
  motorbike, person, potted plant, sheep, sofa, train, tv monitor]
downloads:
  - file: VOCtest_06-Nov-2007.tar
    url: https://thor.robots.ox.ac.uk/pascal/VOC/voc2007/VOCtest_06-Nov-2007.tar
    checksum: md5:b6e924de25625d8de591ea690078ad9f
    strip: VOCdevkit/VOC2007
kind: full
