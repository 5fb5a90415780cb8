extends: pacs-photo
title: 589 cartoons of PACS
parts: {report: cartoon}
shares: {tune: 1/4, report: 3/4}
images: 589
source_set: pacs-photo
