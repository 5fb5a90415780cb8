# Model-labelled by looking at each photograph. Corners are left, top, right, bottom in pixels.
boxes:
  skimage/data/astronaut.png: [
    [person, 22, 15, 365, 512], [flag, 0, 0, 95, 512], [rocket, 353, 0, 458, 290],
    [helmet, 278, 344, 512, 512]]
  skimage/data/camera.png: [[person, 0, 63, 330, 512], [camera, 255, 139, 327, 190], [tripod, 230, 188, 407, 512]]
  skimage/data/chelsea.png: [[cat, 0, 0, 405, 300]]
  skimage/data/coffee.png: [[cup, 172, 18, 410, 308], [spoon, 325, 66, 425, 326]]
  skimage/data/coins.png: [
    [coin, 22, 34, 67, 75], [coin, 81, 38, 120, 75], [coin, 132, 28, 179, 73],
    [coin, 192, 29, 239, 73], [coin, 255, 33, 296, 72], [coin, 305, 15, 365, 72],
    [coin, 24, 104, 67, 146], [coin, 83, 107, 122, 144], [coin, 133, 109, 174, 147],
    [coin, 185, 104, 227, 144], [coin, 245, 94, 296, 144], [coin, 317, 104, 356, 146],
    [coin, 24, 176, 64, 219], [coin, 80, 175, 124, 218], [coin, 135, 179, 174, 218],
    [coin, 189, 169, 236, 218], [coin, 250, 171, 295, 218], [coin, 315, 156, 381, 218],
    [coin, 18, 231, 75, 289], [coin, 92, 244, 136, 288], [coin, 143, 235, 202, 288],
    [coin, 219, 239, 269, 288], [coin, 276, 239, 326, 288], [coin, 334, 247, 382, 290]]
  skimage/data/motorcycle_left.png: [
    [motorcycle, 95, 74, 684, 451], [bench, 42, 108, 295, 308], [bicycle, 0, 118, 42, 232]]
  skimage/data/rocket.jpg: [[rocket, 308, 126, 338, 408]]
  sklearn/datasets/images/flower.jpg: [[flower, 169, 85, 446, 360], [flower, 290, 374, 470, 427]]
  matplotlib/mpl-data/sample_data/grace_hopper.jpg: [[person, 12, 22, 512, 600], [flag, 0, 0, 238, 590]]

# An ImageNet class, and the region around which it is cropped.
crops:
  n02123045: [skimage/data/chelsea.png, 40, 0, 390, 300]  # tabby cat
  n03127747: [skimage/data/astronaut.png, 270, 330, 512, 512]  # crash helmet
  n03208938: [skimage/data/motorcycle_left.png, 510, 280, 690, 460]  # disc brake
  n03763968: [matplotlib/mpl-data/sample_data/grace_hopper.jpg, 10, 40, 512, 600]  # military uniform
  n03877845: [sklearn/datasets/images/china.jpg, 40, 30, 400, 400]  # palace
  n03891251: [skimage/data/motorcycle_left.png, 40, 90, 240, 280]  # park bench
  n04266014: [skimage/data/astronaut.png, 315, 20, 500, 280]  # space shuttle
  n04485082: [skimage/data/camera.png, 190, 170, 460, 512]  # tripod
  n07920052: [skimage/data/coffee.png, 110, 10, 460, 360]  # espresso
  n09332890: [sklearn/datasets/images/china.jpg, 360, 130, 630, 400]  # lakeside
