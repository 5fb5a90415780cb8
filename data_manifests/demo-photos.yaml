title: 9 photographs that ship inside our dependencies, with model-labelled boxes
credit: >
  NASA (astronaut), Lav Varshney (camera), Stefan van der Walt (cat), Rachel Michetti (coffee), the Brooklyn
  Museum (coins), Scharstein et al. at Middlebury College (motorcycle), SpaceX (rocket), the Flickr users
  danielbuechele (palace) and vultilion (flower), the US Navy (Grace Hopper)
terms: >
  CC BY 2.0 for the palace and the flower, Middlebury's terms for the motorcycle; the others are CC0 or have no
  known restrictions
source: scikit-image, scikit-learn and matplotlib
kind: demo
layout: demo-photos
images: 9
note: model-labelled; shows the mechanics and is no evidence
classes: [person, bench, bicycle, camera, cat, coin, cup, flag, flower, helmet, motorcycle, rocket, spoon,
  tripod]
