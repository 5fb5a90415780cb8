# The papers' own models on their full data. It needs GPUs, and sets that docs/data.md says how to get.
# docs/paper-profile.md lists every guess and departure.
as_paper: true
timed_images: {detection: 128, open_world: 512}
detector: &yolo {name: yolo-world-s}

shared:
  dino: &dino {name: grounding-dino-t}
  corruptions: &corruptions [gaussian_noise, shot_noise, impulse_noise, defocus_blur, glass_blur, motion_blur,
    zoom_blur, snow, frost, fog, brightness, contrast, elastic_transform, pixelate, jpeg_compression]
  # The paper's one rate. Without it, methods would set their step from the model's response.
  printed: &printed {"*": {preset: as-printed}, vlod-tta-plus: {preset: tuned}}
  styles: &styles
    - &watercolor
      {label: Watercolor, kind: style, name: watercolor2k, settings: {<<: *printed, sites=norm: {rate: 1.0e-2}}}
    - &clipart {label: ClipArt, kind: style, name: clipart1k, settings: {<<: *printed, sites=norm: {rate: 3.0e-2}}}
    - &comic {label: Comic, kind: style, name: comic2k, settings: {<<: *printed, sites=norm: {rate: 1.0e-2}}}
  cityscapes: &cityscapes {label: Cityscapes, kind: driving, name: cityscapes, settings: *printed}
  bdd: &bdd {label: BDD100K, kind: driving, name: bdd100k, settings: *printed}
  exdark: &exdark {label: ExDark, kind: dark, name: exdark, settings: *printed}
  aquarium: &aquarium {label: Aquarium, kind: aquarium, name: aquarium, settings: *printed}
  pascal_c: &pascal_c
    label: PASCAL-C
    kind: pascal-c
    note: The paper gives no severity for PASCAL-C. Its zero-shot row fits 4 best.
    name: voc2007
    settings: *printed
    corruptions: *corruptions
    severities: [4]
    apart: true
  coco_c: &coco_c {<<: *pascal_c, label: COCO-C, kind: coco-c, note: "", name: coco}
  voc: &voc {label: VOC 2007, kind: clean, name: voc2007, settings: *printed}
  coco: &coco {label: COCO, kind: clean, name: coco, settings: *printed}
  fine_tuned: &fine_tuned
    name: yolo-world-s
    fixed: true
    hint: Make these weights with `vlodtta train`, by the recipe in docs/detectors.md.

  cifar10: &cifar10
    label: CIFAR10-C
    kind: cifar10
    note: The paper names no corruption. Its TEST row fits snow at severity 5, which is used here.
    known: cifar10-c
    outliers: [noise, mnist-test, svhn, tiny-imagenet-train, cifar100-c]
    model: cifar10-resnet50
    orders: 3
    settings: {c-tpt: {per: batch}}
  cifar100: &cifar100
    <<: *cifar10
    label: CIFAR100-C
    kind: cifar100
    known: cifar100-c
    outliers: [noise, mnist-test, svhn, tiny-imagenet-train, cifar10-c]
    model: cifar100-resnet50
  imagenet: &imagenet
    <<: *cifar10
    label: ImageNet-C
    kind: imagenet
    known: imagenet-c
    outliers: [noise, mnist-train, svhn-train]
    model: resnet50
    source_images: 50000
  imagenet_r: &imagenet_r {<<: *imagenet, label: ImageNet-R, kind: imagenet-r, known: imagenet-r, note: ""}
  visda: &visda
    <<: *imagenet_r
    label: VisDA-C
    kind: visda
    known: visda
    weights: visda-resnet50.safetensors
    hint: >-
      Make VisDA's source model with
      `vlodtta train visda --model resnet50 --out $VLODTTA_DATA/checkpoints/visda-resnet50.safetensors`.
  streams: &streams [*cifar10, *cifar100, *imagenet, *imagenet_r, *visda]
  with_mnist: &with_mnist
    - {<<: *cifar10, outliers: [mnist-test]}
    - {<<: *cifar100, outliers: [mnist-test]}
    - {<<: *imagenet, outliers: [mnist-train]}
    - {<<: *imagenet_r, outliers: [mnist-train]}
    - {<<: *visda, outliers: [mnist-train]}
  rn50: &rn50 {clip: rn50, outliers: [noise, mnist-train, svhn-train, cifar10-c]}

points:
  theta: [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
  gamma: [0.0, 0.3, 0.6, 1.1, 1.6, 2.0, 3.0]
  fusion: [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0]
  rho: [0.0, 0.125, 0.25, 0.5, 0.75, 1.0]
  top_m: [50, 100, 300, 600, 1200, 2400]
  rate: [0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05]
  batch_size: [2, 4, 8, 16, 32]
  augmentations: [1, 2, 3, 4]
  size: [640, 1024]
  div_weight: [0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5]
  ratio: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
  order: [shuffled, by-class, known-first, outliers-first]

detection:
  pictures:
    data:
      - {<<: *watercolor, limit: 3}
      - {<<: *bdd, limit: 1}
      - {<<: *exdark, limit: 1}
      - {<<: *comic, limit: 1}
      - {<<: *clipart, limit: 1}
  rider_pictures: {data: [{<<: *cityscapes, limit: 4}]}
  size_pictures: {data: [{<<: *cityscapes, limit: 3}]}
  headline:
    data:
      - *watercolor
      - *clipart
      - *comic
      - *cityscapes
      - *bdd
      - *exdark
      - *pascal_c
      - *voc
    detectors: [*yolo, *dino]
  no_shift: {data: [*voc, *coco]}
  baselines: {data: [*watercolor, *clipart, *comic, *cityscapes, *bdd, *exdark], detectors: [*yolo, *dino]}
  pascal_c: {data: [*pascal_c]}
  coco_c: {data: [{<<: *coco_c, severities: [1, 2, 3, 4, 5]}]}
  aquarium: {data: [*aquarium]}
  larger:
    data: *styles
    detectors: [{name: yolo-world-l, fixed: true}, {name: grounding-dino-b, fixed: true}]
  detection_costs: {data: [*watercolor]}
  components: {data: *styles}
  ablations: {data: *styles}
  modules: {data: *styles, detectors: [*yolo, *dino]}
  merged:
    data: [*cityscapes, {<<: *cityscapes, label: "Cityscapes, rider merged into person", merge: [[rider, person]]}]
  sizes: {data: [*cityscapes]}
  fine_tuned_on_voc:
    data: [*watercolor, *clipart, *comic, *voc]
    detectors: [*yolo, {<<: *fine_tuned, label: yolo-world-s fine-tuned on VOC, weights: yolov8s-world-voc.pt}]
  fine_tuned_on_coco:
    data: [*coco_c]
    detectors: [*yolo, {<<: *fine_tuned, label: yolo-world-s fine-tuned on COCO, weights: yolov8s-world-coco.pt}]
  sweeps: {data: *styles}

open_world:
  stream_pictures: {data: [{<<: *imagenet, outliers: [svhn-train], limit: 64, orders: 1, source_images: 8}]}
  streams: {data: *streams}
  one_sided:
    data:
      - {<<: *cifar10, label: CIFAR10-C alone, outliers: [null]}
      - {<<: *imagenet, label: ImageNet-C alone, outliers: [null]}
      - {<<: *cifar10, label: outliers alone, outliers: [noise, mnist-test, svhn], ratio: .inf}
  clip_rn50:
    data:
      - {<<: *cifar10, clip: rn50, outliers: [noise, mnist-test, svhn, cifar100-c]}
      - {<<: *cifar100, clip: rn50, outliers: [noise, mnist-test, svhn, cifar10-c]}
      - {<<: [*rn50, *imagenet]}
      - {<<: [*rn50, *imagenet_r]}
      - {<<: [*rn50, *visda]}
  stream_costs: {data: *streams}
  stream_ablations: {data: *streams}
  stream_choices: {data: *with_mnist}
  observations:  # shorter, because every image's features and logits are kept
    data:
      - {<<: *cifar10, outliers: [mnist-test], orders: 1}
      - {<<: *cifar100, outliers: [mnist-test], orders: 1}
      - {<<: *imagenet, outliers: [mnist-train], orders: 1, limit: 10000}
      - {<<: *imagenet_r, outliers: [mnist-train], orders: 1, limit: 10000}
      - {<<: *visda, outliers: [mnist-train], orders: 1, limit: 10000}
  stream_sweeps: {data: *streams}
  stream_shape: {data: *with_mnist, points: {batch_size: [16, 32, 64, 128, 256]}}
  along_stream: {data: *with_mnist}
