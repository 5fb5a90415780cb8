# Real numbers on a CPU, from the reporting splits of the sample sets (docs/data.md).
# A smaller limit takes a prefix of the same images, so the experiments reuse one another's results.
note: Samples and smaller models stand in for the papers'.
timed_images: {detection: 16, open_world: 128}
detector: {name: owl-vit}

shared:
  # YOLOv5n costs a tenth of OWL-ViT and has dense proposals, so it takes whole splits and the IWE experiments.
  yolo: &yolo {name: yolov5n}
  owl_100: &owl_100 {name: owl-vit, limit: 100}
  both: &both [*yolo, *owl_100]

  corruptions: &corruptions [gaussian_noise, shot_noise, impulse_noise, defocus_blur, glass_blur, motion_blur,
    zoom_blur, snow, frost, fog, brightness, contrast, elastic_transform, pixelate, jpeg_compression]
  # The first corruption of each of the four families: noise, blur, weather and digital.
  families: &families [gaussian_noise, defocus_blur, snow, contrast]
  clipart: &clipart {label: Clipart1k, kind: style, name: clipart1k}
  exdark: &exdark {label: ExDark, kind: dark, name: exdark-sample}
  voc: &voc {label: clean VOC, kind: clean, name: voc2012-val-sample}
  voc_c: &voc_c
    {label: corrupted VOC, kind: pascal-c, name: voc2012-val-sample, corruptions: *families, severities: [4], apart: true}
  yolo_voc_c: &yolo_voc_c {<<: *voc_c, detectors: [yolov5n]}
  owl_voc_c: &owl_voc_c {<<: *voc_c, corruptions: [gaussian_noise], detectors: [owl-vit]}
  coco: &coco {label: clean COCO, kind: clean, name: coco-sample}
  aquarium: &aquarium {label: Aquarium, kind: aquarium, name: aquarium}
  photos: &photos
    label: demo photographs
    kind: pictures
    note: data_manifests/demo-photos.yaml credits the photographs' makers.
    name: demo-photos
    corruptions: [frost, defocus_blur, snow, fog]
    severities: [3]
    per_image: 1
    limit: 6
  coco_photos: &coco_photos {<<: *photos, name: demo-photos-coco, limit: 9}
  no_fine_tuning: &no_fine_tuning {absent: It needs YOLO-World fine-tuned on a full training set.}

  # Every stream has 60 batches, so that the methods' steps have time to act.
  cifar10: &cifar10
    label: CIFAR-10
    kind: cifar10
    known: cifar10
    corruption: snow:5
    outliers: [mnist]
    model: cifar10-resnet32
    limit: 480
    settings: &stream_settings {"*": {batch_size: 16}, c-tpt: {per: batch}}
  cifar100: &cifar100 {<<: *cifar10, label: CIFAR-100, kind: cifar100, known: cifar100, model: cifar100-resnet56}
  imagenet: &imagenet
    <<: *cifar10
    label: ImageNet
    kind: imagenet
    known: imagenet-sample
    model: resnet50
  cifar10_far_and_near: &cifar10_far_and_near {<<: *cifar10, outliers: [mnist, cifar100]}
  cifar100_noise: &cifar100_noise {<<: *cifar100, outliers: [noise]}
  mixed: &mixed noise+mnist+cifar100
  batches_of_8: &batches_of_8 {"*": {batch_size: 8}}
  not_sampled: &not_sampled {absent: The samples hold neither ImageNet-R nor VisDA.}

points:
  theta: [0.1, 0.3, 0.5, 0.7, 0.9]
  gamma: [0.0, 0.6, 1.1, 1.6, 3.0]
  fusion: [0.1, 0.3, 0.5, 0.7, 1.0]
  rho: [0.0625, 0.125, 0.25, 0.5, 1.0]
  top_m: [30, 100, 300, 600, 2400]
  rate: [0.00005, 0.0005, 0.0016, 0.005, 0.05]
  batch_size: [1, 2, 4, 8, 16]
  augmentations: [0, 1, 2, 3, 4]
  size: [640, 1024]
  div_weight: [0.0001, 0.001, 0.01, 0.1, 0.5]
  ratio: [0.1, 0.3, 0.5, 0.7, 1.0]
  order: [shuffled, by-class, known-first]

detection:
  pictures: {data: [*photos]}
  cluster_pictures: {data: [*coco_photos], detectors: [*yolo]}
  rider_pictures: {absent: It needs Cityscapes.}
  size_pictures: {data: [*photos]}
  headline: {data: [*clipart, *exdark, *yolo_voc_c, *owl_voc_c, *voc], detectors: *both}
  no_shift: {data: [*voc, *coco], detectors: *both}
  baselines: {data: [*clipart, {<<: *exdark, detectors: [yolov5n]}], detectors: *both}
  pascal_c: {data: [{<<: *voc_c, corruptions: *corruptions, limit: 100}], detectors: [*yolo]}
  coco_c:
    detectors: [*yolo]
    data:
      - {<<: *voc_c, label: corrupted COCO, kind: coco-c, name: coco-sample, severities: [1, 2, 3, 4, 5],
         methods: [zero-shot, vlod-tta, vlod-tta-plus]}
  aquarium: {data: [*aquarium]}
  larger:
    data: [{<<: *clipart, limit: 100}]
    detectors: [{name: yolo-world-l, fixed: true}, {name: grounding-dino-b, fixed: true}]
  detection_costs: {data: [{<<: *clipart, limit: 16}], detectors: *both}
  components: {data: [*clipart], detectors: *both}
  prompts: {data: [*clipart, *exdark], detectors: [*owl_100]}
  plus_ablation: {data: [{<<: *clipart, limit: 100}, {<<: *voc_c, corruptions: [gaussian_noise]}], detectors: *both}
  ablations: {data: [*clipart], detectors: [*yolo]}
  modules: {data: [*clipart], detectors: [*yolo]}
  merged:
    detectors: [*yolo]
    data:
      - &two_wheelers {<<: *exdark, note: ExDark's bicycle and motorbike stand in for Cityscapes' person and rider.}
      - {<<: *two_wheelers, label: "ExDark, motorbike merged into bicycle", merge: [[motorbike, bicycle]]}
  sizes: {data: [{<<: *exdark, note: ExDark stands in for Cityscapes.}], detectors: [*yolo]}
  fine_tuned_on_voc: *no_fine_tuning
  fine_tuned_on_coco: *no_fine_tuning
  sweeps: {data: [{<<: *clipart, limit: 200}], detectors: [*yolo]}
  prompt_sweeps: {data: [*clipart], detectors: [*owl_100]}

open_world:
  stream_pictures:
    data:
      - {label: demo crops, kind: pictures, known: demo-crops, corruption: "snow:3", outliers: [digits],
         model: resnet50, limit: 16}
  stream_headline:
    data: [{<<: *cifar10, outliers: [noise, mnist, svhn-crops, cifar100, *mixed], orders: 3}]
  streams:
    <<: *not_sampled
    # WATT takes 80 steps through CLIP per batch, which a CPU cannot afford.
    # The rates are from `python tuning/openworld.py rates`; see docs/open-world-baselines.md.
    data:
      - <<: *cifar10
        outliers: [noise, mnist, svhn-crops, cifar100]
        settings: {<<: *stream_settings, unient: {rate: 6.25e-5}, owt3: {rate: 2.5e-3}, owttt: {rate: 2.5e-3}}
        methods: &without_watt
          [test, bn, tent, shot, ostta, eata, cotta, unient, owt3, owttt, clip, c-tpt, clipn, neglabel, vlbo, vlbo-plus]
      - <<: *cifar100
        outliers: [noise, mnist]
        settings:
          <<: *stream_settings
          cotta: {rate: 2.5e-4}
          shot: &one_16th {rate: 6.25e-5}
          unient: *one_16th
          owt3: *one_16th
          tent: &one_64th {rate: 1.5625e-5}
          ostta: *one_64th
          eata: *one_64th
          owttt: *one_64th
          vlbo: *one_64th
        methods: *without_watt
      - {<<: *imagenet, methods: [test, bn, tent, owt3, clip, clipn, neglabel, vlbo, vlbo-plus]}
  one_sided:
    data:
      - {<<: *cifar10, label: CIFAR-10 alone, outliers: [null], settings: *batches_of_8}
      - {<<: *cifar10, label: outliers alone, outliers: [noise, mnist], ratio: .inf, settings: *batches_of_8}
  clip_rn50:
    <<: *not_sampled
    data:
      - {<<: *cifar10, clip: rn50}
      - {<<: *cifar100, clip: rn50}
      - {<<: *imagenet, clip: rn50, methods: [clip, neglabel, vlbo]}
  stream_costs:
    <<: *not_sampled
    data:
      - {<<: *cifar10, methods: &timed [clip, c-tpt, clipn, neglabel, vlbo, vlbo-plus]}
      - {<<: *cifar100, methods: *timed}
      - {<<: *imagenet, methods: [clip, clipn, neglabel, vlbo, vlbo-plus]}
  stream_ablations: {<<: *not_sampled, data: [*cifar10_far_and_near, *cifar100_noise, *imagenet]}
  stream_choices: {data: [*cifar10_far_and_near, *cifar100_noise]}
  stream_plus_ablation: {data: [{<<: *cifar10, outliers: [mnist, svhn-crops, cifar100, *mixed]}]}
  observations: {<<: *not_sampled, data: [*cifar10, *cifar100, *imagenet]}
  stream_sweeps: {data: [*cifar10]}
  stream_ratios:
    <<: *not_sampled
    data:  # smaller batches, so that the shortest streams have 60 too
      - {<<: *cifar10, settings: *batches_of_8}
      - {<<: *cifar100, settings: *batches_of_8}
      - {<<: *imagenet, limit: 440, settings: *batches_of_8, methods: [vlbo]}
  stream_shape: {data: [*cifar10], points: {batch_size: [4, 8, 16, 64, 256]}}
  along_stream: {data: [{<<: *cifar10, orders: 3}, *cifar100_noise]}
