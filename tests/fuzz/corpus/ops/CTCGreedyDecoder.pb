
l
n1Placeholder*
dtype0*L
_fedDBB*09´È¾Ÿ<ì¾©Ü@#J»¾ÓMâ¾¹Ü@éH®=dÌ]?H¿§@z¿¸¾¥N°@
0
n2Const*
valueB:*
dtype0
Y
n3CTCGreedyDecodern1n2*
merge_repeated(*
blank_indexÿÿÿÿÿÿÿÿÿ*
T0