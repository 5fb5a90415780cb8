title: Clipart1k's test split; 125 training images are for tuning
credit: Inoue, Furuta, Yamasaki and Aizawa
terms: research and education
source: https://github.com/naoto0804/cross-domain-detection
layout: voc
folder: clipart
parts: {report: ImageSets/Main/test.txt, tune: ImageSets/Main/train.txt, train: ImageSets/Main/train.txt}
file_lists: {tune: lists/clipart1k-tune.txt}
images: 500
domain: clipart
classes: [aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, dining table, dog, horse,
  motorbike, person, potted plant, sheep, sofa, train, tv monitor]
instructions: >
  Download https://drive.google.com/file/d/1LvxwCOfUa-OklIvBJhB8zJlochjJiPFS in a browser, then run `vlodtta
  data fetch clipart1k --archive clipart.zip`.
downloads:
  - file: clipart.zip
    strip: clipart
kind: full
