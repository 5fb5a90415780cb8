title: Watercolor2k's test split
credit: Inoue, Furuta, Yamasaki and Aizawa
terms: research and education
source: https://github.com/naoto0804/cross-domain-detection
layout: voc
folder: watercolor
parts: {report: ImageSets/Main/test.txt, tune: ImageSets/Main/train.txt}
images: 1000
domain: watercolor
classes: [bicycle, bird, car, cat, dog, person]
instructions: >
  Download https://drive.google.com/file/d/1fa2L6oaPSjZ1_WqlTmIp6i2RbdR2y1Pw in a browser, then run `vlodtta
  data fetch watercolor2k --archive watercolor.zip`.
downloads:
  - file: watercolor.zip
    strip: watercolor
kind: full
