title: 307 test artworks of People-Art, with VOC's 20 class names
credit: Cai, Wu and Hall
terms: non-commercial research
source: https://github.com/BathVisArtData/PeopleArt/tree/0b285c6e3077b71cddd0d994c3185024ed8cac68
layout: peopleart
folder: peopleart
parts: {report: Annotations/person_test.txt}
shares: {tune: 1/3, report: 2/3}
images: 307
checksum: sha256:0fb42fe27ce0e53048a4d307143d86265f7916882dbac0341909f381e35d791b
domain: artwork
# Only people are labelled. A class without true boxes does not enter mAP.
note: scored on person alone
classes: [aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, dining table, dog, horse,
  motorbike, person, potted plant, sheep, sofa, train, tv monitor]
kind: sample
instructions: Set VLODTTA_DATA to the directory that holds the samples (docs/data.md).
