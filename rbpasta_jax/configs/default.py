"""Every option and its default, which is the recipe `fast`. The other recipes override a few."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

SIGLIP = "google/siglip2-base-patch16-224"


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0

    config.data = data = ConfigDict()
    data.source = ""  # the official archive, its folder, a folder of your own, or "demo"
    data.images = ""  # the labelled photographs, if they do not lie with the labels
    data.dir = ""  # for prepared datasets; by default that of TFDS
    data.cache_dir = ""  # for boxes, features and compiled programs; by default inside data.dir
    data.cache_features = True  # of a frozen backbone; the results are the same without
    data.table_gb = 6.0  # a larger training table is streamed, not kept on each device
    data.workers = 0  # processes that decode for a backbone that trains; 0 for threads
    data.detections = ""  # COCO results in place of the source's
    data.keypoints = ""
    data.numbering = ""  # of the detections' objects, where the labelled boxes do not show it
    data.stored_pixels = False  # the labels were drawn without the EXIF rotation
    data.part_states = ""  # HAKE's file, or "hake" to download it
    data.folds = 5  # cross-validate up to 1,000 photographs in so many parts, and train on all
    data.validation_share = 0.1  # where there is no cross-validation
    data.max_validation_images = 2000
    data.validation_fold = 0  # which slice is held out, for cross-validation
    data.pairs_per_verb = 0  # few-shot: train on only this many annotated pairs of each verb
    data.unseen = ""  # zero-shot: a named split or a file of classes to withhold

    # These run only where the dataset has no detections, or no keypoints.
    config.detector = detector = ConfigDict()
    detector.kind = "detr"  # or one that you register
    detector.name = "facebook/detr-resnet-50"
    detector.size = 480  # of the shorter side
    detector.open = "google/owlvit-base-patch32"  # only for objects outside COCO; "" for none
    detector.pose = "usyd-community/vitpose-base-simple"  # "" for no poses

    config.candidates = candidates = ConfigDict()
    candidates.min_score = 0.2
    candidates.min_person = 0.5  # the same for people, of whom the best one always stays
    candidates.nms_iou = 0.5
    candidates.max_people = 8  # in a training image; scoring takes everyone
    candidates.max_objects = 12
    candidates.pose_iou = 0.5  # a person takes the best pose that overlaps by more than this

    config.backbone = backbone = ConfigDict()
    backbone.kind = "pretrained"  # or one that you register
    backbone.name = "facebook/dinov2-small"  # a Hugging Face name, a folder, "random", or ""
    backbone.canvas = (336, 448)  # landscape height and width; portrait and square follow from it
    backbone.crop_stages = False  # run ResNet's last stage on 7x7 crops of people and unions
    backbone.trainable = False

    config.model = model = ConfigDict()
    model.part_width = 32
    model.attention_width = 32
    model.reasoner = "linear"  # or mlp, gcn, sequential, tree, or one that you register
    model.reasoner_width = 128
    model.streams = ("joint",)  # instance streams: any of person, object, spatial, joint
    model.instance_width = 128
    model.share_verbs = True  # one output for each verb, not for each class
    model.rivals = False  # attention among pairs that share a person or an object
    model.language = ""  # a BERT model for the part states' language vectors
    model.feature_dropout = 0.5
    model.dropout = 0.1  # both in steps of 1/256
    model.dtype = "auto"  # of computation: bfloat16 on accelerators, float32 on the CPU

    config.rules = rules = ConfigDict()
    rules.table = "body_parts"  # a CSV file, or none, body_parts, paper_decimal, paper_boolean
    rules.ground = True  # the rule also says which parts must touch the object, in the scorer
    rules.evidence = False  # add the evidence term to the gate of Eq. 2
    rules.supervise = False  # a class's rule is the attention target where states are missing
    rules.per_image = ""  # a CSV file of rules for single training pictures
    rules.shuffle = False  # a control: deal the table's rows to the wrong classes

    config.train = train = ConfigDict()
    train.epochs = 12.0
    train.min_steps = 100
    train.steps = placeholder(int)  # in place of the two above
    train.pretrain_epochs = 0.0  # first stage: part states and attention only
    train.pretrain_steps = placeholder(int)
    train.pretrain_dir = ""  # to share the first stage between runs
    train.batch_rows = 4  # over all devices; a row is one image if the backbone trains
    train.row_pairs = 160
    train.accumulate = 1  # run a batch in this many pieces, to save memory
    train.losses = ("classes", "attention", "states", "pull")  # there is also interactiveness
    train.negatives_per_positive = 0  # 0 for every negative
    train.soft_matches = True  # a class's target rises from 0 at IoU 0.35 to 1 at 0.65
    train.corrects = True  # the heads correct the scorer, whose log-odds are in their loss
    train.pose_dropout = 0.15
    train.mirror = True
    train.optimizer = "adamw"  # with cosine decay, or sgd with warm restarts
    train.learning_rate = 8e-3
    train.weight_decay = 0.05
    train.weigh_rare_classes = False
    train.log_every = 50
    train.checkpoint_every = 1000
    train.validations = 2  # evenly spaced, besides the one at step 0
    train.profile = False  # trace steps 10 to 15 for TensorBoard

    config.fusion = fusion = ConfigDict()
    fusion.factors = ("knowledge", "parts", "instance")  # the scorer, and the heads' corrections
    fusion.half_trust = 20.0  # with this many pairs of a verb, a correction is about halved
    fusion.fit = True  # the factors' weights, on photographs that were held back
    fusion.fit_from = 300  # pairs held back; fewer cannot tell weights apart
    fusion.calibrate = True  # scores to probabilities, on the same
    fusion.caption_model = SIGLIP  # looks at each person; "" to judge by boxes alone
    fusion.external = ""  # another model's predictions, in place of the instance streams

    config.cluster = cluster = ConfigDict()
    cluster.coordinator = ""  # HOST:PORT of process 0
    cluster.processes = 1
    cluster.process_id = 0
    cluster.detect = False  # let JAX find those three, on a Cloud TPU or under Slurm
    cluster.heartbeat_seconds = 100  # before a silent process ends the job
    cluster.model_axis = 1  # devices over which each weight and its optimiser state are split
    cluster.cpu_devices = 0  # simulate this many devices in each process

    # Only runs and models of earlier releases need these: see the package `earlier`.
    rules.borrow = False  # a verb that body_parts lacks takes a rule from those with like names
    train.detector_prior = False  # the class loss is on the product with both detector scores
    fusion.caption_temperature = 2.0  # of the factor `caption`
    fusion.other_captions = True  # there, HICO-DET's captions compete with the classes' own

    return config.lock()
