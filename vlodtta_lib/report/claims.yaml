# What the two papers claim, and the comparison that tests each claim. claims.py states the rules.
#   paper_result  the paper's own figure; a mean over sets is computed from its table
#   comparison    treatment minus control, paired, pooled over the sets or streams unless it says "each"
#   margin        in points of the metric; fixed from the papers' figures, before any run of ours

vlod-style:
  paper: vlod-tta
  statement: VLOD-TTA improves on zero-shot under style shift.
  where: Table 1
  paper_result: +3.3 mAP on YOLO-World-S and +2.4 on Grounding DINO T, mean of Watercolor, ClipArt and Comic
  notebook: 02_main_tables
  comparison: "`vlod-tta` minus `zero-shot` on the artistic sets, for each detector"
  metric: mAP
  rule: gain
  margin: 0.1

vlod-driving-and-dark:
  paper: vlod-tta
  statement: VLOD-TTA improves on zero-shot in driving scenes and low light.
  where: Table 1
  paper_result: +1.0 mAP on YOLO-World-S and +1.7 on Grounding DINO T, mean of Cityscapes, BDD100K and ExDark
  notebook: 02_main_tables
  comparison: "`vlod-tta` minus `zero-shot` on the driving and low-light sets, for each detector"
  metric: mAP
  rule: gain
  margin: 0.1

vlod-pascal-c:
  paper: vlod-tta
  statement: VLOD-TTA improves on zero-shot on corrupted PASCAL VOC.
  where: Table 2
  paper_result: +3.9 AP50 on YOLO-World-S, mean of 15 corruptions
  notebook: 02_main_tables
  comparison: "`vlod-tta` minus `zero-shot` on corrupted VOC, mean over corruptions"
  metric: AP50
  rule: gain
  margin: 0.1

vlod-coco-c:
  paper: vlod-tta
  statement: VLOD-TTA improves on zero-shot on corrupted COCO, with its 80 classes.
  where: Table 15
  paper_result: +1.8 mAP on YOLO-World-S, mean of 15 corruptions at 5 severities
  notebook: 02_main_tables
  comparison: "`vlod-tta` minus `zero-shot` on corrupted COCO, mean over corruptions and severities"
  metric: mAP
  rule: gain
  margin: 0.1

vlod-aquarium:
  paper: vlod-tta
  statement: VLOD-TTA stays effective in a specialised domain.
  where: Table 14
  paper_result: +2.6 mAP on Aquarium
  notebook: 02_main_tables
  comparison: "`vlod-tta` minus `zero-shot` on Aquarium"
  metric: mAP
  rule: gain
  margin: 0.1

vlod-beats-baselines:
  paper: vlod-tta
  statement: VLOD-TTA beats TPT, VPT, DPE and adapters tuned by plain entropy.
  where: Table 1
  paper_result: +0.8 mAP over the best of them, Adapter, on YOLO-World-S, mean of six sets
  notebook: 02_main_tables
  comparison: "`vlod-tta` minus each of `tpt`, `vpt`, `dpe` and `adapter` on the shifted sets, for each detector"
  metric: mAP
  rule: gain
  margin: 0.1

vlod-larger-detectors:
  paper: vlod-tta
  statement: The gain carries over to larger detectors.
  where: Table 11
  paper_result: +2.2 mAP on YOLO-World-L and +2.0 on Grounding DINO B, mean of the three artistic sets
  notebook: 02_main_tables
  comparison: "`vlod-tta` minus `zero-shot` on each of the two larger detectors"
  metric: mAP
  rule: gain
  margin: 0.1

vlod-iwe:
  paper: vlod-tta
  statement: IoU weights improve on plain entropy.
  where: Table 3
  paper_result: +0.7 mAP on YOLO-World-S, mean of the three artistic sets
  notebook: 03_ablations
  comparison: "`iwe` minus `adapter`, on a detector with dense proposals"
  metric: mAP
  rule: gain
  margin: 0.1

vlod-ips:
  paper: vlod-tta
  statement: Prompt selection adds a further gain to IoU-weighted entropy.
  where: Table 3
  paper_result: +0.4 mAP on YOLO-World-S, mean of the three artistic sets
  notebook: 03_ablations
  comparison: "`vlod-tta` minus `iwe`, on detectors with a text encoder"
  metric: mAP
  rule: gain
  margin: 0.1

vlod-selection-beats-averaging:
  paper: vlod-tta
  statement: Selecting prompts for each image beats averaging them all.
  where: Figure 11
  paper_result: selection gains 1.0 AP50 over zero-shot; averaging loses 0.35 and 0.30 on two sets of three
  notebook: 03_ablations
  comparison: "`ips` minus `ips` with `rho=1`, which averages at the same fusion weight and normalisation"
  metric: AP50
  rule: gain
  margin: 0.1

vlod-clip-prompts:
  paper: vlod-tta
  statement: CLIP's templates ("a photo of a ...") do not help a detector.
  where: Figure 4
  paper_result: a small gain in AP50 on Watercolor, -0.8 on ClipArt and -1.3 on Comic
  notebook: 03_ablations
  comparison: "`ips` with CLIP-style prompts minus `zero-shot`"
  metric: AP50
  rule: no-gain
  margin: 0.5

vlod-norm-layers:
  paper: vlod-tta
  statement: Tuning norm layers does as well as tuning adapters.
  where: Table 4
  paper_result: -0.03 mAP on YOLO-World-S, mean of the three artistic sets, with a rate tuned for each set
  notebook: 03_ablations
  comparison: "`vlod-tta` with `sites=norm` minus `vlod-tta`"
  metric: mAP
  rule: same
  margin: 1

vlod-iwpl:
  paper: vlod-tta
  statement: IoU weights also improve a mean teacher's pseudo-labels.
  where: Table 8
  paper_result: +1.2 mAP, mean of the three artistic sets
  notebook: 03_ablations
  comparison: "`iwpl` minus `pseudo-label`"
  metric: mAP
  rule: gain
  margin: 0.1

vlod-stable:
  paper: vlod-tta
  statement: Results are stable for theta from 0.5 to 0.7 and for gamma from 0.6 to 1.6.
  where: Figure 6
  paper_result: a plot, with no figure in the text
  notebook: 05_sensitivity
  comparison: "`vlod-tta` at theta 0.7 minus at 0.5, and at gamma 1.6 minus at 0.6"
  metric: AP50
  rule: same
  margin: 1

vlbo-beats-classifier-baselines:
  paper: vlbo
  statement: VLBO beats every baseline that uses the source classifier alone.
  where: Tables 1 to 4
  paper_result: +25.6 ACC_H over the best of them, TEST, mean of 19 streams
  notebook: 02_main_tables
  comparison: "`vlbo` minus each of `test`, `bn`, `tent`, `shot`, `ostta`, `eata`, `cotta`, `unient` and `owt3`"
  metric: ACC_H
  rule: gain
  margin: 0.5

vlbo-beats-clip-baselines:
  paper: vlbo
  statement: VLBO beats CLIP and every baseline built on it.
  where: Tables 1 to 4
  paper_result: +13.6 ACC_H over the best of them, WATT, mean of 19 streams
  notebook: 02_main_tables
  comparison: "`vlbo` minus each of `clip`, `c-tpt`, `clipn`, `neglabel` and `watt`"
  metric: ACC_H
  rule: gain
  margin: 0.5

vlbo-imagenet-margin:
  paper: vlbo
  statement: On corrupted ImageNet, VLBO leads the second-best method by at least 11 points.
  where: Table 2
  paper_result: +11.7, +16.3 and +15.6 ACC_H with noise, MNIST and SVHN as outliers
  notebook: 02_main_tables
  comparison: "`vlbo` minus each of the paper's baselines on corrupted ImageNet"
  metric: ACC_H
  rule: above
  margin: 11

vlbo-clip-rn50:
  paper: vlbo
  statement: VLBO also beats CLIP when both use CLIP's ResNet-50.
  where: Tables 12 to 16
  paper_result: +26.4 ACC_H, mean of 20 streams
  notebook: 02_main_tables
  comparison: "`vlbo` minus `clip`, both with CLIP `rn50`"
  metric: ACC_H
  rule: gain
  margin: 0.5

vlbo-af:
  paper: vlbo
  statement: Agreement-boosted filtering improves on the classifier's filter alone.
  where: Tables 5, 6 and 9 to 11
  paper_result: +2.0 ACC_H, mean of 19 streams
  notebook: 03_ablations
  comparison: "`vlbo` minus `vlbo` without AF"
  metric: ACC_H
  rule: gain
  margin: 0.5

vlbo-sa:
  paper: vlbo
  statement: The product of experts with CLIP (semantic-boosted adaptation) brings a gain.
  where: Tables 5, 6 and 9 to 11
  paper_result: +11.6 ACC_H, mean of 19 streams
  notebook: 03_ablations
  comparison: "`vlbo` minus `vlbo` without SA"
  metric: ACC_H
  rule: gain
  margin: 0.5

vlbo-mse:
  paper: vlbo
  statement: Pulling features towards their prototypes (the MSE loss) helps.
  where: Tables 5, 6 and 9 to 11
  paper_result: +10.8 ACC_H, mean of 19 streams
  notebook: 03_ablations
  comparison: "`vlbo` with the MSE loss minus without it, both without AF and SA"
  metric: ACC_H
  rule: gain
  margin: 0.5

vlbo-scores-separate:
  paper: vlbo
  statement: The classifier's and CLIP's confidence scores both rank outliers below known images.
  where: Figure 2, observations 1 and 3
  paper_result: two plots of CIFAR10-C with MNIST, with no figure in the text
  notebook: 04_observations
  comparison: "the AUROC of each of `test` and `clip` on CIFAR-10 with MNIST; 50 is chance"
  metric: AUROC
  rule: above
  margin: 50

vlbo-clip-resists-shift:
  paper: vlbo
  statement: Under shift, zero-shot CLIP classifies known images better than the supervised ResNet.
  where: Figure 2, observation 2
  paper_result: a plot, with no figure in the text
  notebook: 04_observations
  comparison: "`clip` minus `test` on shifted CIFAR-10, with no image rejected"
  metric: accuracy
  rule: gain
  margin: 0.5

vlbo-lambda-stable:
  paper: vlbo
  statement: Results are stable for the diversity weight lambda from 0.0001 to 0.5.
  where: Figure 4
  paper_result: a plot, with no figure in the text
  notebook: 05_sensitivity
  comparison: "`vlbo` at lambda 0.5 minus at 0.0001"
  metric: ACC_H
  rule: same
  margin: 2

vlbo-ratio-stable:
  paper: vlbo
  statement: Results are stable from one outlier in ten known images to one in one.
  where: Tables 21 to 25
  paper_result: -3.0 ACC_H, mean of 19 streams
  notebook: 05_sensitivity
  comparison: "`vlbo` at ratio 0.1 minus at ratio 1"
  metric: ACC_H
  rule: same
  margin: 5

# This project's own methods. Neither paper makes these claims.

plus-beats-vlod-tta:
  paper: ours
  statement: "`vlod-tta-plus` improves on `vlod-tta`."
  notebook: 02_main_tables
  comparison: "`vlod-tta-plus` minus `vlod-tta` on the shifted sets, for each detector"
  metric: mAP
  rule: gain
  margin: 0.1

plus-beats-zero-shot:
  paper: ours
  statement: "`vlod-tta-plus` improves on zero-shot on every shifted set."
  notebook: 02_main_tables
  comparison: "`vlod-tta-plus` minus `zero-shot` on each shifted set and detector"
  metric: mAP
  rule: gain
  margin: 0.1

plus-beats-vlbo:
  paper: ours
  statement: "`vlbo-plus` improves on `vlbo` and on CLIP alone."
  notebook: 02_main_tables
  comparison: "`vlbo-plus` minus each of `vlbo` and `clip`"
  metric: ACC_H
  rule: gain
  margin: 0.5
