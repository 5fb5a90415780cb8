title: Aquarium's valid (127) and test (63) splits
credit: Roboflow
terms: CC BY 4.0
source: >
  https://public.roboflow.com/object-detection/aquarium, as exported for YOLO in
  https://github.com/sumit2011/underwater-object-detection/tree/eee4be3324cd019b9032bb13f22a756a77866503/dataset/aquarium_pretrain
layout: yolo
folder: aquarium
parts: {tune: test/images, report: valid/images, test: test/images, valid: valid/images}
images: 127
checksum: sha256:99421616ffc27ad4e0cf69936c7828aaa3f5f2191e3e78bc02629b2732b2c0f6
domain: aquarium
classes: [fish, jellyfish, penguin, puffin, shark, starfish, stingray]
kind: sample
instructions: Set VLODTTA_DATA to the directory that holds the samples (docs/data.md).
