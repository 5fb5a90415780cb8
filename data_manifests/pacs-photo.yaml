title: 337 photographs of PACS, to train a source model on
credit: Li, Yang, Song and Hospedales
terms: research
source: https://github.com/MachineLearning2020/Homework3-PACS/tree/d586a6cf3db84896fb6cc465c7bf51bdaf6d65d8
layout: folders
folder: pacs
parts: {report: photo}
shares: {source: 17/20, report: 3/20}
images: 337
checksum: sha256:f1ba45ba09de4350fffb99ea9a4bb85806f9919fb96f1423c08e8127ab153da8
frame: 224
classes: [dog, elephant, giraffe, guitar, horse, house, person]
kind: sample
instructions: Set VLODTTA_DATA to the directory that holds the samples (docs/data.md).
