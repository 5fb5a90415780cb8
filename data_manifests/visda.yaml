title: VisDA-2017's real images, with its synthetic ones as source images
credit: Peng, Usman, Kaushik, Hoffman, Wang and Saenko
terms: non-commercial research and education
source: https://github.com/VisionLearningGroup/taskcv-2017-public
layout: folders
folder: visda
parts: {report: validation, source: train}
images: 55388
frame: 224
classes: [aeroplane, bicycle, bus, car, horse, knife, motorcycle, person, plant, skateboard, train, truck]
downloads:
  - file: validation.tar
    url: http://csr.bu.edu/ftp/visda17/clf/validation.tar
  - file: train.tar
    url: http://csr.bu.edu/ftp/visda17/clf/train.tar
kind: full
