extends: demo-photos
title: the same photographs, with only those of their classes that COCO has
keep: [person, bench, bicycle, cat, cup, motorcycle, spoon]
