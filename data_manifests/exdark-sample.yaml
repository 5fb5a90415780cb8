extends: exdark
title: 400 test images of ExDark, reduced to at most 800 pixels per side
folder: exdark-sample
file_lists: {report: lists/exdark-sample.txt}
shares: {tune: 1/3, report: 2/3}
images: 400
max_side: 800
instructions: >
  Download https://drive.google.com/file/d/1BHmPgu8EsHoFDDkMGLVoXIlCth2dW6Yx,
  https://drive.google.com/file/d/1P3iO3UYn7KoBi5jiUkogJq96N6maZS1i and the makers'
  Groundtruth/imageclasslist.txt in a browser, then run `vlodtta data fetch exdark-sample --archive ExDark.zip
  --archive ExDark_Annno.zip --archive imageclasslist.txt`.
kind: sample
