title: Gaussian noise, as many images as a stream needs
credit: after Li, Xu, Su and Jia (OWTTT)
terms: generated here
source: a seed for each image
kind: demo
layout: noise
parts: {tune: ., report: ., all: .}
outliers_stay_clean: true
classes: [noise]
