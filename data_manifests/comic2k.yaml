title: Comic2k's test split
credit: Inoue, Furuta, Yamasaki and Aizawa
terms: research and education
source: https://github.com/naoto0804/cross-domain-detection
layout: voc
folder: comic
parts: {report: ImageSets/Main/test.txt, tune: ImageSets/Main/train.txt}
images: 1000
domain: comic
classes: [bicycle, bird, car, cat, dog, person]
instructions: >
  Download https://drive.google.com/file/d/1bZtVWcxxFrijE_ALvNPjH1MXIKio6BIr in a browser, then run `vlodtta
  data fetch comic2k --archive comic.zip`.
downloads:
  - file: comic.zip
    strip: comic
kind: full
