extends: cifar100-test
title: CIFAR-100-C, published or made from the clean test set
credit: Hendrycks and Dietterich; Krizhevsky, Nair and Hinton
terms: see the Zenodo record
source: https://zenodo.org/records/3555552
layout: cifar-c
folder: CIFAR-100-C
parts: {report: .}
needs: [labels.npy, gaussian_noise.npy, shot_noise.npy, impulse_noise.npy, defocus_blur.npy, glass_blur.npy,
  motion_blur.npy, zoom_blur.npy, snow.npy, frost.npy, fog.npy, brightness.npy, contrast.npy,
  elastic_transform.npy, pixelate.npy, jpeg_compression.npy]
corruption: snow:5
clean_set: cifar100-test
source_set: cifar100-test
downloads:
  - file: CIFAR-100-C.tar
    url: https://zenodo.org/records/3555552/files/CIFAR-100-C.tar
    checksum: md5:11f0ed0f1191edbf9fa23466ae6021d3
    strip: CIFAR-100-C
