extends: coco-sample
title: COCO val2017; with corruptions, COCO-C
source: https://cocodataset.org/
folder: coco2017
shares: ""
images: 5000
checksum: ""
instructions: ""
downloads:
  - file: val2017.zip
    url: http://images.cocodataset.org/zips/val2017.zip
    checksum: md5:442b8da7639aecaf257c1dceb8ba8c80
  - file: annotations_trainval2017.zip
    url: http://images.cocodataset.org/annotations/annotations_trainval2017.zip
    checksum: md5:f4bbac642086de4f52a3fdda2de5fa2c
kind: full
