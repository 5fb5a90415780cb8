extends: cifar10-test
title: CIFAR-10-C, published or made from the clean test set
credit: Hendrycks and Dietterich; Krizhevsky, Nair and Hinton
terms: see the Zenodo record
source: https://zenodo.org/records/2535967
layout: cifar-c
folder: CIFAR-10-C
parts: {report: .}
needs: [labels.npy, gaussian_noise.npy, shot_noise.npy, impulse_noise.npy, defocus_blur.npy, glass_blur.npy,
  motion_blur.npy, zoom_blur.npy, snow.npy, frost.npy, fog.npy, brightness.npy, contrast.npy,
  elastic_transform.npy, pixelate.npy, jpeg_compression.npy]
corruption: snow:5
clean_set: cifar10-test
source_set: cifar10-test
downloads:
  - file: CIFAR-10-C.tar
    url: https://zenodo.org/records/2535967/files/CIFAR-10-C.tar
    checksum: md5:56bf5dcef84df0e2308c6dcbcbbd8499
    strip: CIFAR-10-C
