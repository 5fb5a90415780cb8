extends: peopleart
title: the same artworks, with person as the only class
note: ""
classes: [person]
