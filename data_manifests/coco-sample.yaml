title: 127 images of COCO val2017, not a random sample
credit: Lin et al.
terms: annotations CC BY 4.0; each image has its own Creative Commons licence
source: >
  https://github.com/lizhogn/tiny_coco_dataset/tree/68523ddd6c27f9ba5d2f0caf7f6fe95cc2c99311 and
  https://github.com/zzowenzz/COCO_Tiny/tree/e7a689f7d6d1a1908df287c3e79eccdadfdba1fe, joined into one file
layout: coco
folder: coco
parts: {report: annotations/instances_val2017.json}
needs: [val2017]
shares: {tune: 1/3, report: 2/3}
images: 127
checksum: sha256:527c07a70cb199b6240867d54af6dfdc65aaae2c907b898b92ea963adc1b25eb
classes: [person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant,
  stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe,
  backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat,
  baseball glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl,
  banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake, chair, couch,
  potted plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven,
  toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear, hair drier, toothbrush]
kind: sample
instructions: Set VLODTTA_DATA to the directory that holds the samples (docs/data.md).
