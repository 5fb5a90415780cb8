title: Cityscapes val, with boxes from its instance masks
credit: Cordts et al.
terms: non-commercial use; needs an account
source: https://www.cityscapes-dataset.com/
layout: cityscapes
folder: cityscapes
parts: {report: gtFine/val, tune: gtFine/train}
needs: [leftImg8bit/val]
images: 500
domain: driving
classes: [person, rider, car, truck, bus, train, motorcycle, bicycle]
instructions: >
  Download both archives with an account at cityscapes-dataset.com, then run `vlodtta data fetch cityscapes
  --archive leftImg8bit_trainvaltest.zip --archive gtFine_trainvaltest.zip`.
downloads:
  - file: leftImg8bit_trainvaltest.zip
  - file: gtFine_trainvaltest.zip
kind: full
