extends: mnist
title: MNIST's whole test set, as outliers for CIFAR
shares: ""
kind: full
