title: scikit-learn's 1,797 handwritten digits, as outliers
credit: Alpaydin and Kaynak
terms: see the UCI repository
source: https://archive.ics.uci.edu/dataset/80, as shipped in scikit-learn
kind: demo
layout: digits
shares: {tune: 1/4, report: 3/4}
images: 1797
outliers_stay_clean: true
classes: [zero, one, two, three, four, five, six, seven, eight, nine]
