extends: voc2007
title: 210 random images of PASCAL VOC 2012 val
source: http://host.robots.ox.ac.uk/pascal/VOC/voc2012/
folder: voc2012-val-sample
parts: {report: ImageSets/Main/val.txt}
file_lists: {report: lists/voc2012-val-sample.txt}
shares: {tune: 1/3, report: 2/3}
images: 210
downloads:
  - file: VOCtrainval_11-May-2012.tar
    url: https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar
    checksum: md5:6cd6e144f989b92b3379bac3b3de84fd
    strip: VOCdevkit/VOC2012
kind: sample
