extends: pacs-cartoon
title: four of the cartoons' classes
keep: [dog, giraffe, horse, person]
