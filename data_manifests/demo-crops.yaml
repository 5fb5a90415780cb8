extends: demo-photos
title: 240 crops of the demo photographs, model-labelled as 10 ImageNet classes
layout: demo-crops
shares: {source: 1/6, tune: 1/6, report: 2/3}
images: 240
frame: 224
classes: ""
