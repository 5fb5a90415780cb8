title: ExDark's test split
credit: Loh and Chan
terms: non-commercial research
source: https://github.com/cs-chan/Exclusively-Dark-Image-Dataset
layout: exdark
folder: exdark
parts: {report: imageclasslist.txt}
needs: [ExDark, ExDark_Annno]
images: 2563
domain: low light
classes: [bicycle, boat, bottle, bus, car, cat, chair, cup, dog, motorbike, person, table]
aliases: {people: person}
instructions: >
  Download https://drive.google.com/file/d/1BHmPgu8EsHoFDDkMGLVoXIlCth2dW6Yx,
  https://drive.google.com/file/d/1P3iO3UYn7KoBi5jiUkogJq96N6maZS1i and the makers'
  Groundtruth/imageclasslist.txt in a browser, then run `vlodtta data fetch exdark --archive ExDark.zip
  --archive ExDark_Annno.zip --archive imageclasslist.txt`.
downloads:
  - file: ExDark.zip
  - file: ExDark_Annno.zip
  - file: imageclasslist.txt
kind: full
