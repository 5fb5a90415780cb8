# The first run: real models on a few photographs that ship inside our dependencies.
note: The demo shows the mechanics, and is no evidence for or against either paper.
timed_images: {detection: 1, open_world: 6}
detector: {name: owl-vit}

shared:
  photos: &photos
    label: demo photographs
    kind: pascal-c
    note: data_manifests/demo-photos.yaml credits the photographs' makers.
    name: demo-photos
    corruptions: [frost, defocus_blur, snow, fog]
    severities: [3]
    per_image: 1
    limit: 4
  # The first of the same images, so their results are shared.
  two_photos: &two_photos {<<: *photos, limit: 2}
  one_photo: &one_photo {<<: *photos, limit: 1}
  crops: &crops
    label: demo crops
    kind: imagenet
    known: demo-crops
    corruption: snow:3
    outliers: [digits]
    model: resnet18.a1_in1k
    limit: 24
    settings: {"*": {batch_size: 16}}
  # The figures of features use the paper's model: this ResNet-18's classifier rows are poor prototypes.
  resnet50_crops: &resnet50_crops {<<: *crops, model: resnet50}
  few_crops: &few_crops {<<: *crops, label: few demo crops, limit: 6, settings: {"*": {batch_size: 6}}}
  not_in_demo: &not_in_demo {absent: The demo leaves this out. See the sample and paper profiles.}

points:
  theta: [0.5, 0.7]
  gamma: [0.6, 1.6]
  fusion: [0.1, 0.5, 0.7, 1.0]
  rho: [0.125, 0.5, 0.75, 1.0]
  top_m: [10, 300]
  rate: [0.0005, 0.005]
  batch_size: [2]
  augmentations: [1]
  size: [512, 768]
  div_weight: [0.0001, 0.5]
  ratio: [0.5, 1.0]
  order: [shuffled, known-first]

detection:
  pictures: {data: [*photos]}
  rider_pictures: *not_in_demo
  size_pictures: {data: [*one_photo]}
  headline:
    <<: *not_in_demo
    data: [*two_photos, {label: clean demo photographs, kind: clean, name: demo-photos, limit: 2}]
  no_shift: *not_in_demo
  baselines: {data: [*one_photo]}
  pascal_c:
    data: [{<<: *photos, apart: true, methods: [zero-shot, adapter, vlod-tta, vlod-tta-plus]}]
  coco_c: *not_in_demo
  aquarium: *not_in_demo
  larger: *not_in_demo
  detection_costs: {data: [{<<: *one_photo, methods: [zero-shot, vlod-tta]}]}
  components: {data: [*two_photos]}
  prompts: {data: [*two_photos]}
  plus_ablation: {data: [*one_photo]}
  ablations: {data: [*one_photo]}
  modules: {data: [*one_photo]}
  merged: *not_in_demo
  sizes: {data: [*one_photo]}
  fine_tuned_on_voc: *not_in_demo
  fine_tuned_on_coco: *not_in_demo
  sweeps: {data: [*two_photos]}

open_world:
  stream_pictures: {data: [*resnet50_crops]}
  stream_headline: {data: [{<<: *crops, outliers: [digits, noise]}]}
  streams:
    <<: *not_in_demo
    data:
      - <<: *few_crops
        methods: [test, bn, tent, shot, ostta, eata, cotta, unient, owt3, clip, vlbo, vlbo-plus]
        settings: {"*": {batch_size: 6}, eata: {source_limit: 6}, cotta: {views: 2}}
  one_sided:
    data:
      - {<<: *few_crops, label: demo crops alone, outliers: [null]}
      - {<<: *few_crops, label: outliers alone, ratio: .inf}
  clip_rn50: *not_in_demo
  stream_costs: {<<: *not_in_demo, data: [{<<: *few_crops, methods: [clip, vlbo]}]}
  stream_ablations: {<<: *not_in_demo, data: [*few_crops]}
  stream_choices: {data: [*few_crops]}
  observations: {<<: *not_in_demo, data: [*resnet50_crops]}
  stream_sweeps: {<<: *not_in_demo, data: [*few_crops]}
  stream_shape: {data: [*few_crops], points: {batch_size: [12]}}
  along_stream: {data: [*crops]}
