"""Backbones: field embeddings to a logit. All take the same fields, so all get counts, history and VELF."""

from clickprior_training.config import BackboneName
from clickprior_training.network.backbones.afm import AFM
from clickprior_training.network.backbones.base import Backbone
from clickprior_training.network.backbones.dcn_v2 import DCNv2
from clickprior_training.network.backbones.deep_crossing import DeepCrossing
from clickprior_training.network.backbones.deepfm import DeepFM
from clickprior_training.network.backbones.ffm import FFM
from clickprior_training.network.backbones.fm import FM
from clickprior_training.network.backbones.lr import LR
from clickprior_training.network.backbones.nfm import NFM
from clickprior_training.network.backbones.wide_deep import WideDeep

BACKBONES: dict[BackboneName, type[Backbone]] = {
    "deepfm": DeepFM,
    "wide_deep": WideDeep,
    "nfm": NFM,
    "afm": AFM,
    "deep_crossing": DeepCrossing,
    "ffm": FFM,
    "fm": FM,
    "lr": LR,
    "dcn_v2": DCNv2,
}
