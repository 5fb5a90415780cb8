title: 2,560 digits cropped to 32 x 32 from SVHN's full test images, as outliers
credit: Netzer, Wang, Coates, Bissacco, Wu and Ng
terms: non-commercial use
source: https://github.com/TheArchitect326/svhn-dataset/tree/0fa08b23f6b6457162d601a55cfcd7153809a88a
layout: folders
folder: svhn-crops
shares: {tune: 1/4, report: 3/4}
images: 2560
checksum: sha256:fef14004a811bf13ec1a69c354c926ce7c31229d6d3422d52e68fbc879d1c856
outliers_stay_clean: true
classes: [zero, one, two, three, four, five, six, seven, eight, nine]
aliases: {0: zero, 1: one, 2: two, 3: three, 4: four, 5: five, 6: six, 7: seven, 8: eight, 9: nine}
kind: sample
instructions: Set VLODTTA_DATA to the directory that holds the samples (docs/data.md).
