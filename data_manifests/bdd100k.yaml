title: BDD100K val
credit: Yu et al.
terms: the BDD100K licence, for education, research and not-for-profit use
source: https://bdd-data.berkeley.edu/
layout: bdd100k
folder: bdd100k
parts: {report: 100k/val}
preferred_parts: {report: labels/det_20/det_val.json}
images: 10000
domain: driving
classes: [pedestrian, rider, car, truck, bus, train, motorcycle, bicycle, traffic light, traffic sign]
aliases: {person: pedestrian, bike: bicycle, motor: motorcycle}
ignore: [other person, other vehicle, trailer]
instructions: >
  Accept the licence and download the 100K images and the labels from bdd-data.berkeley.edu, then run `vlodtta
  data fetch bdd100k --archive bdd100k_images_100k.zip --archive bdd100k_labels.zip`. These are the labels of
  2018. If you have those of 2020, put them in labels/det_20/det_val.json and the images in images/100k/val.
downloads:
  - file: bdd100k_images_100k.zip
    strip: bdd100k
  - file: bdd100k_labels.zip
    strip: bdd100k
kind: full
