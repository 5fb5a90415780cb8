extends: pacs-cartoon
title: the other three, as near outliers
keep: [elephant, guitar, house]
