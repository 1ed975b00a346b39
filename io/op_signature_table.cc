// The signatures of the ops that can be loaded, as TensorFlow 2.19 registers them, less the
// attributes that make no difference to a result (tests/io/harmless_attributes.txt). Each line is
//
//   Name | inputs | name:output ... | attribute:kind=default ...
//
// An argument is a dtype, or the attribute that holds its dtype. N*T is a list of N tensors, [T] is
// a list whose dtypes T holds, and & marks a reference to a variable. A list may be empty if its
// N has a default, so one is given wherever TensorFlow allows an N of 0.
#include "runnel/io/op_signature.h"

namespace runnel::internal {

std::string_view op_signature_table() {
  return R"(
Abs | T | y:T |
Acos | T | y:T |
Acosh | T | y:T |
Add | T T | z:T |
AddN | N*T | sum:T |
AddV2 | T T | z:T |
Addons>GatherTree | T T int32 T | beams:T |
All | bool Tidx | output:bool | keep_dims:bool=false Tidx:type=int32
Angle | T | output:Tout | T:type=complex64 Tout:type=float32
Any | bool Tidx | output:bool | keep_dims:bool=false Tidx:type=int32
ApplyAdagrad | &T &T T T | out:&T | update_slots:bool=true
ApplyAdam | &T &T &T T T T T T T T | out:&T | use_nesterov:bool=false
ApplyCenteredRMSProp | &T &T &T &T T T T T T | out:&T |
ApplyFtrl | &T &T &T T T T T T | out:&T | multiply_linear_by_lr:bool=false
ApplyFtrlV2 | &T &T &T T T T T T T | out:&T | multiply_linear_by_lr:bool=false
ApplyGradientDescent | &T T T | out:&T |
ApplyMomentum | &T &T T T T | out:&T | use_nesterov:bool=false
ApplyRMSProp | &T &T &T T T T T T | out:&T |
ArgMax | T Tidx | output:output_type | Tidx:type=int32 output_type:type=int64
ArgMin | T Tidx | output:output_type | Tidx:type=int32 output_type:type=int64
AsString | T | output:string | precision:int=-1 scientific:bool=false shortest:bool=false width:int=-1 fill:string=
Asin | T | y:T |
Asinh | T | y:T |
Assert | bool [T] | |
Assign | &T T | output_ref:&T | validate_shape:bool=true
AssignAdd | &T T | output_ref:&T |
AssignAddVariableOp | resource dtype | |
AssignSub | &T T | output_ref:&T |
AssignSubVariableOp | resource dtype | |
AssignVariableOp | resource dtype | | validate_shape:bool=false
Atan | T | y:T |
Atan2 | T T | z:T |
Atanh | T | y:T |
AudioSpectrogram | float32 | spectrogram:float32 | window_size:int stride:int magnitude_squared:bool=false
AvgPool | T | output:T | ksize:ints strides:ints padding:string data_format:string=NHWC
AvgPoolGrad | int32 T | output:T | ksize:ints strides:ints padding:string data_format:string=NHWC
BatchMatMul | T T | output:T | adj_x:bool=false adj_y:bool=false
BatchMatMulV2 | T T | output:T | adj_x:bool=false adj_y:bool=false
BatchMatMulV3 | Ta Tb | output:Tout | adj_x:bool=false adj_y:bool=false
BatchToSpaceND | T Tblock_shape Tcrops | output:T | Tblock_shape:type=int32 Tcrops:type=int32
BiasAdd | T T | output:T | data_format:string=NHWC
BiasAddGrad | T | output:T | data_format:string=NHWC
BiasAddV1 | T T | output:T |
Bincount | int32 int32 T | bins:T |
BlockLSTM | int64 T T T T T T T T | i:T cs:T f:T o:T ci:T co:T h:T | forget_bias:float=1 cell_clip:float=3 use_peephole:bool=false
BlockLSTMV2 | int64 T T T T T T T T | i:T cs:T f:T o:T ci:T co:T h:T | cell_clip:float=0 use_peephole:bool=false
BroadcastArgs | T T | r0:T | T:type=int32
BroadcastGradientArgs | T T | r0:T r1:T | T:type=int32
BroadcastTo | T Tidx | output:T | Tidx:type=int32
Bucketize | T | output:int32 | boundaries:floats
CTCBeamSearchDecoder | T int32 | decoded_indices:top_paths*int64 decoded_values:top_paths*int64 decoded_shape:top_paths*int64 log_probability:T | beam_width:int merge_repeated:bool=true T:type=float32
CTCGreedyDecoder | T int32 | decoded_indices:int64 decoded_values:int64 decoded_shape:int64 log_probability:T | merge_repeated:bool=false blank_index:int=-1 T:type=float32
CTCLoss | T int64 int32 int32 | loss:T gradient:T | preprocess_collapse_repeated:bool=false ctc_merge_repeated:bool=true ignore_longer_outputs_than_inputs:bool=false T:type=float32
Case | int32 [Tin] | output:[Tout] | branches:funcs
Cast | SrcT | y:DstT | Truncate:bool=false
Ceil | T | y:T |
CheckNumerics | T | output:T | message:string
ClipByValue | T T T | output:T |
Complex | T T | out:Tout | T:type=float32 Tout:type=complex64
ComplexAbs | T | y:Tout | T:type=complex64 Tout:type=float32
ComputeAccidentalHits | int64 int64 | indices:int32 ids:int64 weights:float32 | num_true:int
Concat | int32 N*T | output:T |
ConcatOffset | int32 N*shape_type | offset:N*shape_type | shape_type:type=int32
ConcatV2 | N*T Tidx | output:T | Tidx:type=int32
Conj | T | output:T | T:type=complex64
Const | | output:dtype | value:tensor
Conv2D | T T | output:T | strides:ints padding:string explicit_paddings:ints= data_format:string=NHWC dilations:ints=1,1,1,1
Conv2DBackpropFilter | T int32 T | output:T | strides:ints padding:string explicit_paddings:ints= data_format:string=NHWC dilations:ints=1,1,1,1
Conv2DBackpropInput | int32 T T | output:T | strides:ints padding:string explicit_paddings:ints= data_format:string=NHWC dilations:ints=1,1,1,1
Cos | T | y:T |
Cosh | T | y:T |
Cumprod | T Tidx | out:T | exclusive:bool=false reverse:bool=false Tidx:type=int32
Cumsum | T Tidx | out:T | exclusive:bool=false reverse:bool=false Tidx:type=int32
DecodeCSV | string [OUT_TYPE] | output:[OUT_TYPE] | field_delim:string=, use_quote_delim:bool=true na_value:string= select_cols:ints=
DecodeRaw | string | output:out_type | little_endian:bool=true
DecodeWav | string | audio:float32 sample_rate:int32 | desired_channels:int=-1 desired_samples:int=-1
DenseBincount | Tidx Tidx T | output:T | binary_output:bool=false
DepthToSpace | T | output:T | block_size:int data_format:string=NHWC
DepthwiseConv2dNative | T T | output:T | strides:ints padding:string explicit_paddings:ints= data_format:string=NHWC dilations:ints=1,1,1,1
DepthwiseConv2dNativeBackpropFilter | T int32 T | output:T | strides:ints padding:string explicit_paddings:ints= data_format:string=NHWC dilations:ints=1,1,1,1
DepthwiseConv2dNativeBackpropInput | int32 T T | output:T | strides:ints padding:string explicit_paddings:ints= data_format:string=NHWC dilations:ints=1,1,1,1
DeserializeManySparse | string | sparse_indices:int64 sparse_values:dtype sparse_shape:int64 |
DeserializeSparse | Tserialized | sparse_indices:int64 sparse_values:dtype sparse_shape:int64 | Tserialized:type=string
DisableCopyOnRead | resource | |
Div | T T | z:T |
DivNoNan | T T | z:T |
DynamicPartition | T int32 | outputs:num_partitions*T |
DynamicStitch | N*int32 N*T | merged:T |
EditDistance | int64 T int64 int64 T int64 | output:float32 | normalize:bool=true
Einsum | N*T | output:T | equation:string
Elu | T | activations:T |
EluGrad | T T | backprops:T |
Empty | int32 | output:dtype |
EmptyTensorList | shape_type int32 | handle:variant | element_dtype:type
EnsureShape | T | output:T | shape:shape
Enter | T | output:T | frame_name:string is_constant:bool=false
Equal | T T | z:bool | incompatible_shape_error:bool=true
Erf | T | y:T |
Erfc | T | y:T |
EuclideanNorm | T Tidx | output:T | keep_dims:bool=false Tidx:type=int32
Exit | T | output:T |
Exp | T | y:T |
ExpandDims | T Tdim | output:T | Tdim:type=int32
Expm1 | T | y:T |
Fill | index_type T | output:T | index_type:type=int32
FixedUnigramCandidateSampler | int64 | sampled_candidates:int64 true_expected_count:float32 sampled_expected_count:float32 | num_true:int num_sampled:int unique:bool range_max:int seed:int=0 seed2:int=0 vocab_file:string= distortion:float=1 num_reserved_ids:int=0 num_shards:int=1 shard:int=0 unigrams:floats=
Floor | T | y:T |
FloorDiv | T T | z:T |
FloorMod | T T | z:T |
FusedBatchNorm | T T T T T | y:T batch_mean:T batch_variance:T reserve_space_1:T reserve_space_2:T | epsilon:float=0.0001 exponential_avg_factor:float=1 data_format:string=NHWC is_training:bool=true
FusedBatchNormV2 | T U U U U | y:T batch_mean:U batch_variance:U reserve_space_1:U reserve_space_2:U | epsilon:float=0.0001 exponential_avg_factor:float=1 data_format:string=NHWC is_training:bool=true
FusedBatchNormV3 | T U U U U | y:T batch_mean:U batch_variance:U reserve_space_1:U reserve_space_2:U reserve_space_3:U | epsilon:float=0.0001 exponential_avg_factor:float=1 data_format:string=NHWC is_training:bool=true
GRUBlockCell | T T T T T T | r:T u:T c:T h:T |
Gather | Tparams Tindices | output:Tparams |
GatherNd | Tparams Tindices | output:Tparams | bad_indices_policy:string=
GatherTree | T T int32 T | beams:T |
GatherV2 | Tparams Tindices Taxis | output:Tparams | batch_dims:int=0
Greater | T T | z:bool |
GreaterEqual | T T | z:bool |
GuaranteeConst | T | output:T |
HashTableV2 | | table_handle:resource | container:string= shared_name:string= key_dtype:type value_dtype:type
IRFFT | Tcomplex int32 | output:Treal | Treal:type=float32 Tcomplex:type=complex64
Identity | T | output:T |
IdentityN | [T] | output:[T] |
If | Tcond [Tin] | output:[Tout] | then_branch:func else_branch:func
Imag | T | output:Tout | T:type=complex64 Tout:type=float32
InTopKV2 | float32 T T | precision:bool | T:type=int32
InitializeTableFromTextFileV2 | resource string | | key_index:int value_index:int vocab_size:int=-1 delimiter:string=\t offset:int=0
InitializeTableV2 | resource Tkey Tval | |
Inv | T | y:T |
InvertPermutation | T | y:T | T:type=int32
IsFinite | T | y:bool |
IsInf | T | y:bool |
IsNan | T | y:bool |
IsVariableInitialized | &dtype | is_initialized:bool |
L2Loss | T | output:T |
LSTMBlockCell | T T T T T T T T | i:T cs:T f:T o:T ci:T co:T h:T | forget_bias:float=1 cell_clip:float=3 use_peephole:bool=false
LeakyRelu | T | activations:T | alpha:float=0.2 T:type=float32
LeakyReluGrad | T T | backprops:T | alpha:float=0.2 T:type=float32
Less | T T | z:bool |
LessEqual | T T | z:bool |
ListDiff | T T | out:T idx:out_idx | out_idx:type=int32
Log | T | y:T |
Log1p | T | y:T |
LogSoftmax | T | logsoftmax:T |
LogUniformCandidateSampler | int64 | sampled_candidates:int64 true_expected_count:float32 sampled_expected_count:float32 | num_true:int num_sampled:int unique:bool range_max:int seed:int=0 seed2:int=0
LogicalAnd | bool bool | z:bool |
LogicalNot | bool | y:bool |
LogicalOr | bool bool | z:bool |
LookupTableExportV2 | resource | keys:Tkeys values:Tvalues |
LookupTableFindV2 | resource Tin Tout | values:Tout |
LookupTableImportV2 | resource Tin Tout | |
LookupTableInsertV2 | resource Tin Tout | |
LookupTableSizeV2 | resource | size:int64 |
LoopCond | bool | output:bool |
LowerBound | T T | output:out_type | out_type:type=int32
MatMul | T T | product:T | transpose_a:bool=false transpose_b:bool=false
MatrixBandPart | T Tindex Tindex | band:T | Tindex:type=int64
MatrixDiag | T | output:T |
MatrixDiagPart | T | diagonal:T |
MatrixDiagPartV2 | T int32 T | diagonal:T |
MatrixDiagPartV3 | T int32 T | diagonal:T | align:string=RIGHT_LEFT
MatrixDiagV2 | T int32 int32 int32 T | output:T |
MatrixDiagV3 | T int32 int32 int32 T | output:T | align:string=RIGHT_LEFT
MatrixSetDiag | T T | output:T |
MatrixSetDiagV2 | T T int32 | output:T |
MatrixSetDiagV3 | T T int32 | output:T | align:string=RIGHT_LEFT
Max | T Tidx | output:T | keep_dims:bool=false Tidx:type=int32
MaxPool | T | output:T | T:type=float32 ksize:ints strides:ints padding:string explicit_paddings:ints= data_format:string=NHWC
MaxPoolGrad | T T T | output:T | ksize:ints strides:ints padding:string explicit_paddings:ints= data_format:string=NHWC T:type=float32
MaxPoolGradGrad | T T T | output:T | ksize:ints strides:ints padding:string data_format:string=NHWC
Maximum | T T | z:T |
Mean | T Tidx | output:T | keep_dims:bool=false Tidx:type=int32
Merge | N*T | output:T value_index:int32 |
Mfcc | float32 int32 | output:float32 | upper_frequency_limit:float=4000 lower_frequency_limit:float=20 filterbank_channel_count:int=40 dct_coefficient_count:int=13
Min | T Tidx | output:T | keep_dims:bool=false Tidx:type=int32
Minimum | T T | z:T |
MirrorPad | T Tpaddings | output:T | Tpaddings:type=int32 mode:string
MirrorPadGrad | T Tpaddings | output:T | Tpaddings:type=int32 mode:string
Mod | T T | z:T |
Mul | T T | z:T |
MulNoNan | T T | z:T |
Multinomial | T int32 | output:output_dtype | seed:int=0 seed2:int=0 output_dtype:type=int64
MutableHashTableV2 | | table_handle:resource | container:string= shared_name:string= key_dtype:type value_dtype:type
Neg | T | y:T |
NextIteration | T | output:T |
NoOp | | |
NotEqual | T T | z:bool | incompatible_shape_error:bool=true
OneHot | TI int32 T T | output:T | axis:int=-1 TI:type=int64
OnesLike | T | y:T |
OptionalFromValue | [Toutput_types] | optional:variant |
OptionalGetValue | variant | components:[output_types] |
OptionalNone | | optional:variant |
Pack | N*T | output:T | axis:int=0
Pad | T Tpaddings | output:T | Tpaddings:type=int32
PadV2 | T Tpaddings T | output:T | Tpaddings:type=int32
ParallelDynamicStitch | N*int32 N*T | merged:T |
ParseExample | string string Nsparse*string Ndense*string [Tdense] | sparse_indices:Nsparse*int64 sparse_values:[sparse_types] sparse_shapes:Nsparse*int64 dense_values:[Tdense] | dense_shapes:shapes Nsparse:int=0 Ndense:int=0
ParseExampleV2 | string string string string string [Tdense] | sparse_indices:num_sparse*int64 sparse_values:[sparse_types] sparse_shapes:num_sparse*int64 dense_values:[Tdense] ragged_values:[ragged_value_types] ragged_row_splits:[ragged_split_types] | dense_shapes:shapes
ParseSequenceExample | string string [Tcontext_dense] | context_sparse_indices:Ncontext_sparse*int64 context_sparse_values:[context_sparse_types] context_sparse_shapes:Ncontext_sparse*int64 context_dense_values:[Tcontext_dense] feature_list_sparse_indices:Nfeature_list_sparse*int64 feature_list_sparse_values:[feature_list_sparse_types] feature_list_sparse_shapes:Nfeature_list_sparse*int64 feature_list_dense_values:[feature_list_dense_types] feature_list_dense_lengths:Nfeature_list_dense*int64 | feature_list_dense_missing_assumed_empty:strings context_sparse_keys:strings context_dense_keys:strings feature_list_sparse_keys:strings feature_list_dense_keys:strings Ncontext_sparse:int=0 Ncontext_dense:int=0 Nfeature_list_sparse:int=0 Nfeature_list_dense:int=0 context_sparse_types:types= Tcontext_dense:types= feature_list_dense_types:types= context_dense_shapes:shapes= feature_list_sparse_types:types= feature_list_dense_shapes:shapes=
ParseSequenceExampleV2 | string string string string string string string string bool [Tcontext_dense] | context_sparse_indices:Ncontext_sparse*int64 context_sparse_values:[context_sparse_types] context_sparse_shapes:Ncontext_sparse*int64 context_dense_values:[Tcontext_dense] context_ragged_values:[context_ragged_value_types] context_ragged_row_splits:[context_ragged_split_types] feature_list_sparse_indices:Nfeature_list_sparse*int64 feature_list_sparse_values:[feature_list_sparse_types] feature_list_sparse_shapes:Nfeature_list_sparse*int64 feature_list_dense_values:[feature_list_dense_types] feature_list_dense_lengths:Nfeature_list_dense*int64 feature_list_ragged_values:[feature_list_ragged_value_types] feature_list_ragged_outer_splits:[feature_list_ragged_split_types] feature_list_ragged_inner_splits:[feature_list_ragged_split_types] | Ncontext_sparse:int=0 Tcontext_dense:types= context_sparse_types:types= context_ragged_value_types:types= context_ragged_split_types:types= context_dense_shapes:shapes= Nfeature_list_sparse:int=0 Nfeature_list_dense:int=0 feature_list_dense_types:types= feature_list_sparse_types:types= feature_list_ragged_value_types:types= feature_list_ragged_split_types:types= feature_list_dense_shapes:shapes=
ParseSingleExample | string [Tdense] | sparse_indices:num_sparse*int64 sparse_values:[sparse_types] sparse_shapes:num_sparse*int64 dense_values:[Tdense] | sparse_keys:strings dense_keys:strings dense_shapes:shapes
PartitionedCall | [Tin] | output:[Tout] | f:func
Placeholder | | output:dtype | shape:shape=any
PlaceholderV2 | | output:dtype | shape:shape
PlaceholderWithDefault | dtype | output:dtype | shape:shape
Pow | T T | z:T |
PreventGradient | T | output:T | message:string=
Print | T [U] | output:T | message:string=
Prod | T Tidx | output:T | keep_dims:bool=false Tidx:type=int32
RFFT | Treal int32 | output:Tcomplex | Treal:type=float32 Tcomplex:type=complex64
RaggedBincount | int64 Tidx Tidx T | output:T | binary_output:bool=false
RaggedFillEmptyRows | int64 T int64 T | output_value_rowids:int64 output_values:T empty_row_indicator:bool reverse_index_map:int64 |
RaggedGather | PARAMS_RAGGED_RANK*Tsplits Tvalues Tindices | output_nested_splits:OUTPUT_RAGGED_RANK*Tsplits output_dense_values:Tvalues | Tsplits:type=int64
RaggedRange | T T T | rt_nested_splits:Tsplits rt_dense_values:T | T:type=int32 Tsplits:type=int64
RaggedTensorToSparse | RAGGED_RANK*Tsplits T | sparse_indices:int64 sparse_values:T sparse_dense_shape:int64 | Tsplits:type=int64
RaggedTensorToTensor | Tshape T T num_row_partition_tensors*Tindex | result:T | row_partition_types:strings
RandomShuffle | T | output:T | seed:int=0 seed2:int=0
RandomStandardNormal | T | output:dtype | seed:int=0 seed2:int=0
RandomUniform | T | output:dtype | seed:int=0 seed2:int=0
RandomUniformInt | T Tout Tout | output:Tout | seed:int=0 seed2:int=0
Range | Tidx Tidx Tidx | output:Tidx | Tidx:type=int32
Rank | T | output:int32 |
ReadVariableOp | resource | value:dtype |
Real | T | output:Tout | T:type=complex64 Tout:type=float32
RealDiv | T T | z:T |
Reciprocal | T | y:T |
ReciprocalGrad | T T | z:T |
ReduceJoin | string int32 | output:string | keep_dims:bool=false separator:string=
RefEnter | &T | output:&T | frame_name:string is_constant:bool=false
RefExit | &T | output:&T |
RefIdentity | &T | output:&T |
RefMerge | &N*T | output:&T value_index:int32 |
RefNextIteration | &T | output:&T |
RefSwitch | &T bool | output_false:&T output_true:&T |
RegexFullMatch | string string | output:bool |
RegexReplace | string string string | output:string | replace_global:bool=true
Relu | T | activations:T |
Relu6 | T | activations:T |
Relu6Grad | T T | backprops:T |
ReluGrad | T T | backprops:T |
Reshape | T Tshape | output:T | Tshape:type=int32
ResizeBilinear | T int32 | resized_images:float32 | align_corners:bool=false half_pixel_centers:bool=false
ResizeNearestNeighbor | T int32 | resized_images:T | align_corners:bool=false half_pixel_centers:bool=false
ResourceApplyAdagrad | resource resource T T | | update_slots:bool=true
ResourceApplyAdam | resource resource resource T T T T T T T | | use_nesterov:bool=false
ResourceApplyCenteredRMSProp | resource resource resource resource T T T T T | |
ResourceApplyFtrl | resource resource resource T T T T T | | multiply_linear_by_lr:bool=false
ResourceApplyFtrlV2 | resource resource resource T T T T T T | | multiply_linear_by_lr:bool=false
ResourceApplyGradientDescent | resource T T | |
ResourceApplyMomentum | resource resource T T T | | use_nesterov:bool=false
ResourceApplyRMSProp | resource resource resource T T T T T | |
ResourceGather | resource Tindices | output:dtype | batch_dims:int=0
ResourceGatherNd | resource Tindices | output:dtype |
ResourceScatterAdd | resource Tindices dtype | |
ResourceScatterDiv | resource Tindices dtype | |
ResourceScatterMax | resource Tindices dtype | |
ResourceScatterMin | resource Tindices dtype | |
ResourceScatterMul | resource Tindices dtype | |
ResourceScatterNdAdd | resource Tindices T | | bad_indices_policy:string=
ResourceScatterNdSub | resource Tindices T | | bad_indices_policy:string=
ResourceScatterNdUpdate | resource Tindices T | | bad_indices_policy:string=
ResourceScatterSub | resource Tindices dtype | |
ResourceScatterUpdate | resource Tindices dtype | |
ResourceSparseApplyAdagrad | resource resource T T Tindices | | update_slots:bool=true
ResourceSparseApplyCenteredRMSProp | resource resource resource resource T T T T T Tindices | |
ResourceSparseApplyFtrl | resource resource resource T Tindices T T T T | | multiply_linear_by_lr:bool=false
ResourceSparseApplyFtrlV2 | resource resource resource T Tindices T T T T T | | multiply_linear_by_lr:bool=false
ResourceSparseApplyMomentum | resource resource T T Tindices T | | use_nesterov:bool=false
ResourceSparseApplyRMSProp | resource resource resource T T T T T Tindices | |
ResourceStridedSliceAssign | resource Index Index Index T | | begin_mask:int=0 end_mask:int=0 ellipsis_mask:int=0 new_axis_mask:int=0 shrink_axis_mask:int=0
RestoreV2 | string string string | tensors:[dtypes] |
ReverseSequence | T Tlen | output:T | seq_dim:int batch_dim:int=0 Tlen:type=int64
ReverseV2 | T Tidx | output:T | Tidx:type=int32
Rint | T | y:T |
Roll | T Tshift Taxis | output:T |
Round | T | y:T |
Rsqrt | T | y:T |
RsqrtGrad | T T | z:T |
ScatterAdd | &T Tindices T | output_ref:&T |
ScatterDiv | &T Tindices T | output_ref:&T |
ScatterMax | &T Tindices T | output_ref:&T |
ScatterMin | &T Tindices T | output_ref:&T |
ScatterMul | &T Tindices T | output_ref:&T |
ScatterNd | Tindices T Tindices | output:T | bad_indices_policy:string=
ScatterSub | &T Tindices T | output_ref:&T |
ScatterUpdate | &T Tindices T | output_ref:&T |
SegmentMax | T Tindices | output:T |
SegmentMean | T Tindices | output:T |
SegmentMin | T Tindices | output:T |
SegmentProd | T Tindices | output:T |
SegmentSum | T Tindices | output:T |
Select | bool T T | output:T |
SelectV2 | bool T T | output:T |
Selu | T | activations:T |
SeluGrad | T T | backprops:T |
SerializeManySparse | int64 T int64 | serialized_sparse:out_type | out_type:type=string
SerializeSparse | int64 T int64 | serialized_sparse:out_type | out_type:type=string
Shape | T | output:out_type | out_type:type=int32
ShapeN | N*T | output:N*out_type | out_type:type=int32
Sigmoid | T | y:T |
SigmoidGrad | T T | z:T |
Sign | T | y:T |
Sin | T | y:T |
Sinh | T | y:T |
Size | T | output:out_type | out_type:type=int32
Slice | T Index Index | output:T |
Snapshot | T | output:T |
Softmax | T | softmax:T |
SoftmaxCrossEntropyWithLogits | T T | loss:T backprop:T |
Softplus | T | activations:T |
SoftplusGrad | T T | backprops:T |
Softsign | T | activations:T |
SoftsignGrad | T T | backprops:T |
SpaceToBatchND | T Tblock_shape Tpaddings | output:T | Tblock_shape:type=int32 Tpaddings:type=int32
SpaceToDepth | T | output:T | block_size:int data_format:string=NHWC
SparseAdd | int64 T int64 int64 T int64 Treal | sum_indices:int64 sum_values:T sum_shape:int64 |
SparseAddGrad | T int64 int64 int64 | a_val_grad:T b_val_grad:T |
SparseApplyAdagrad | &T &T T T Tindices | out:&T | update_slots:bool=true
SparseApplyCenteredRMSProp | &T &T &T &T T T T T T Tindices | out:&T |
SparseApplyFtrl | &T &T &T T Tindices T T T T | out:&T | multiply_linear_by_lr:bool=false
SparseApplyFtrlV2 | &T &T &T T Tindices T T T T T | out:&T | multiply_linear_by_lr:bool=false
SparseApplyMomentum | &T &T T T Tindices T | out:&T | use_nesterov:bool=false
SparseApplyRMSProp | &T &T &T T T T T T Tindices | out:&T |
SparseBincount | int64 Tidx int64 Tidx T | output:T | binary_output:bool=false
SparseConcat | N*int64 N*T N*int64 | output_indices:int64 output_values:T output_shape:int64 | concat_dim:int
SparseCross | N*int64 [sparse_types] N*int64 [dense_types] | output_indices:int64 output_values:out_type output_shape:int64 | hashed_output:bool num_buckets:int hash_key:int internal_type:type N:int=0
SparseCrossV2 | N*int64 [sparse_types] N*int64 [dense_types] string | output_indices:int64 output_values:string output_shape:int64 | N:int=0
SparseDenseCwiseAdd | int64 T int64 T | output:T |
SparseDenseCwiseDiv | int64 T int64 T | output:T |
SparseDenseCwiseMul | int64 T int64 T | output:T |
SparseFillEmptyRows | int64 T int64 T | output_indices:int64 output_values:T empty_row_indicator:bool reverse_index_map:int64 |
SparseFillEmptyRowsGrad | int64 T | d_values:T d_default_value:T |
SparseReduceMax | int64 T int64 int32 | output:T | keep_dims:bool=false
SparseReduceSum | int64 T int64 int32 | output:T | keep_dims:bool=false
SparseReorder | int64 T int64 | output_indices:int64 output_values:T |
SparseReshape | int64 int64 int64 | output_indices:int64 output_shape:int64 |
SparseSegmentMean | T Tidx Tsegmentids | output:T | Tidx:type=int32 Tsegmentids:type=int32 sparse_gradient:bool=false
SparseSegmentMeanGrad | T Tidx Tsegmentids int32 | output:T | Tidx:type=int32 Tsegmentids:type=int32
SparseSegmentMeanGradV2 | T Tidx Tsegmentids int32 | output:T sorted_unique_indices:Tidx | Tidx:type=int32 Tsegmentids:type=int32
SparseSegmentMeanWithNumSegments | T Tidx Tsegmentids Tnumsegments | output:T | Tidx:type=int32 Tnumsegments:type=int32 Tsegmentids:type=int32 sparse_gradient:bool=false
SparseSegmentSqrtN | T Tidx Tsegmentids | output:T | Tidx:type=int32 Tsegmentids:type=int32 sparse_gradient:bool=false
SparseSegmentSqrtNGrad | T Tidx Tsegmentids int32 | output:T | Tidx:type=int32 Tsegmentids:type=int32
SparseSegmentSqrtNGradV2 | T Tidx Tsegmentids int32 | output:T sorted_unique_indices:Tidx | Tidx:type=int32 Tsegmentids:type=int32
SparseSegmentSqrtNWithNumSegments | T Tidx Tsegmentids Tnumsegments | output:T | Tidx:type=int32 Tnumsegments:type=int32 Tsegmentids:type=int32 sparse_gradient:bool=false
SparseSegmentSum | T Tidx Tsegmentids | output:T | Tidx:type=int32 Tsegmentids:type=int32 sparse_gradient:bool=false
SparseSegmentSumGrad | T Tidx Tsegmentids int32 | output:T | Tidx:type=int32 Tsegmentids:type=int32
SparseSegmentSumGradV2 | T Tidx Tsegmentids int32 | output:T sorted_unique_indices:Tidx | Tidx:type=int32 Tsegmentids:type=int32
SparseSegmentSumWithNumSegments | T Tidx Tsegmentids Tnumsegments | output:T | Tidx:type=int32 Tnumsegments:type=int32 Tsegmentids:type=int32 sparse_gradient:bool=false
SparseSlice | int64 T int64 int64 int64 | output_indices:int64 output_values:T output_shape:int64 |
SparseSoftmax | int64 T int64 | output:T |
SparseSoftmaxCrossEntropyWithLogits | T Tlabels | loss:T backprop:T | Tlabels:type=int64
SparseSparseMaximum | int64 T int64 int64 T int64 | output_indices:int64 output_values:T |
SparseSparseMinimum | int64 T int64 int64 T int64 | output_indices:int64 output_values:T |
SparseTensorDenseAdd | Tindices T Tindices T | output:T |
SparseTensorDenseMatMul | Tindices T int64 T | product:T | Tindices:type=int64 adjoint_a:bool=false adjoint_b:bool=false
SparseToDense | Tindices Tindices T T | dense:T | validate_indices:bool=true
Split | int32 T | output:num_split*T |
SplitV | T Tlen int32 | output:num_split*T | Tlen:type=int64
Sqrt | T | y:T |
SqrtGrad | T T | z:T |
Square | T | y:T |
SquaredDifference | T T | z:T |
Squeeze | T | output:T | squeeze_dims:ints=
StatefulPartitionedCall | [Tin] | output:[Tout] | f:func
StatelessCase | int32 [Tin] | output:[Tout] | branches:funcs
StatelessIf | Tcond [Tin] | output:[Tout] | then_branch:func else_branch:func
StatelessWhile | [T] | output:[T] | cond:func body:func
StaticRegexFullMatch | string | output:bool | pattern:string
StaticRegexReplace | string | output:string | pattern:string rewrite:string replace_global:bool=true
StopGradient | T | output:T |
StridedSlice | T Index Index Index | output:T | begin_mask:int=0 end_mask:int=0 ellipsis_mask:int=0 new_axis_mask:int=0 shrink_axis_mask:int=0
StridedSliceGrad | Index Index Index Index T | output:T | begin_mask:int=0 end_mask:int=0 ellipsis_mask:int=0 new_axis_mask:int=0 shrink_axis_mask:int=0
StringJoin | N*string | output:string | separator:string=
StringLength | string | output:int32 | unit:string=BYTE
StringLower | string | output:string | encoding:string=
StringNGrams | string Tsplits | ngrams:string ngrams_splits:Tsplits | separator:string ngram_widths:ints left_pad:string right_pad:string pad_width:int preserve_short_sequences:bool Tsplits:type=int64
StringSplit | string string | indices:int64 values:string shape:int64 | skip_empty:bool=true
StringSplitV2 | string string | indices:int64 values:string shape:int64 | maxsplit:int=-1
StringStrip | string | output:string |
StringToHashBucket | string | output:int64 | num_buckets:int
StringToHashBucketFast | string | output:int64 | num_buckets:int
StringToHashBucketStrong | string | output:int64 | num_buckets:int key:ints
StringToNumber | string | output:out_type | out_type:type=float32
StringUpper | string | output:string | encoding:string=
Sub | T T | z:T |
Substr | string T T | output:string | unit:string=BYTE
Sum | T Tidx | output:T | keep_dims:bool=false Tidx:type=int32
Switch | T bool | output_false:T output_true:T |
Tan | T | y:T |
Tanh | T | y:T |
TanhGrad | T T | z:T |
TensorArrayCloseV3 | resource | |
TensorArrayConcatV3 | resource float32 | value:dtype lengths:int64 | element_shape_except0:shape=any
TensorArrayGatherV3 | resource int32 float32 | value:dtype | element_shape:shape=any
TensorArrayReadV3 | resource int32 float32 | value:dtype |
TensorArrayScatterV3 | resource int32 T float32 | flow_out:float32 |
TensorArraySizeV3 | resource float32 | size:int32 |
TensorArraySplitV3 | resource T int64 float32 | flow_out:float32 |
TensorArrayV3 | int32 | handle:resource flow:float32 | dtype:type element_shape:shape=any dynamic_size:bool=false identical_element_shapes:bool=false
TensorArrayWriteV3 | resource int32 T float32 | flow_out:float32 |
TensorListConcat | variant | tensor:element_dtype lengths:int64 | element_shape:shape=any
TensorListConcatV2 | variant shape_type int64 | tensor:element_dtype lengths:int64 |
TensorListElementShape | variant | element_shape:shape_type |
TensorListFromTensor | element_dtype shape_type | output_handle:variant |
TensorListGather | variant int32 int32 | values:element_dtype |
TensorListGetItem | variant int32 int32 | item:element_dtype |
TensorListLength | variant | length:int32 |
TensorListPopBack | variant int32 | output_handle:variant tensor:element_dtype |
TensorListPushBack | variant element_dtype | output_handle:variant |
TensorListReserve | shape_type int32 | handle:variant | element_dtype:type
TensorListResize | variant int32 | output_handle:variant |
TensorListScatter | element_dtype int32 shape_type | output_handle:variant |
TensorListScatterIntoExistingList | variant element_dtype int32 | output_handle:variant |
TensorListScatterV2 | element_dtype int32 shape_type int32 | output_handle:variant |
TensorListSetItem | variant int32 element_dtype | output_handle:variant | resize_if_index_out_of_bounds:bool=false
TensorListSplit | element_dtype shape_type int64 | output_handle:variant |
TensorListStack | variant int32 | tensor:element_dtype | num_elements:int=-1
TensorScatterAdd | T Tindices T | output:T | bad_indices_policy:string=
TensorScatterMax | T Tindices T | output:T | bad_indices_policy:string=
TensorScatterMin | T Tindices T | output:T | bad_indices_policy:string=
TensorScatterSub | T Tindices T | output:T | bad_indices_policy:string=
TensorScatterUpdate | T Tindices T | output:T | bad_indices_policy:string=
TensorStridedSliceUpdate | T Index Index Index T | output:T | begin_mask:int=0 end_mask:int=0 ellipsis_mask:int=0 new_axis_mask:int=0 shrink_axis_mask:int=0
Tile | T Tmultiples | output:T | Tmultiples:type=int32
ToBool | T | output:bool |
TopK | T | values:T indices:int32 | k:int sorted:bool=true
TopKV2 | T Tk | values:T indices:index_type | sorted:bool=true Tk:type=int32 index_type:type=int32
Transpose | T Tperm | y:T | Tperm:type=int32
TruncateDiv | T T | z:T |
TruncateMod | T T | z:T |
TruncatedNormal | T | output:dtype | seed:int=0 seed2:int=0
UnicodeDecode | string | row_splits:Tsplits char_values:int32 | input_encoding:string errors:string=replace replacement_char:int=65533 replace_control_characters:bool=false Tsplits:type=int64
UnicodeEncode | int32 Tsplits | output:string | errors:string=replace output_encoding:string replacement_char:int=65533 Tsplits:type=int64
UniformCandidateSampler | int64 | sampled_candidates:int64 true_expected_count:float32 sampled_expected_count:float32 | num_true:int num_sampled:int unique:bool range_max:int seed:int=0 seed2:int=0
Unique | T | y:T idx:out_idx | out_idx:type=int32
UniqueWithCounts | T | y:T idx:out_idx count:out_idx | out_idx:type=int32
Unpack | T | output:num*T | axis:int=0
UnravelIndex | Tidx Tidx | output:Tidx | Tidx:type=int32
UnsortedSegmentMax | T Tindices Tnumsegments | output:T | Tnumsegments:type=int32
UnsortedSegmentMin | T Tindices Tnumsegments | output:T | Tnumsegments:type=int32
UnsortedSegmentProd | T Tindices Tnumsegments | output:T | Tnumsegments:type=int32
UnsortedSegmentSum | T Tindices Tnumsegments | output:T | Tnumsegments:type=int32
UpperBound | T T | output:out_type | out_type:type=int32
VarHandleOp | | resource:resource | container:string= shared_name:string= dtype:type shape:shape
VarIsInitializedOp | resource | is_initialized:bool |
Variable | | ref:&dtype | shape:shape container:string= shared_name:string=
VariableShape | resource | output:out_type | out_type:type=int32
VariableV2 | | ref:&dtype | shape:shape container:string= shared_name:string=
Where | T | index:int64 | T:type=bool
While | [T] | output:[T] | cond:func body:func
Xdivy | T T | z:T |
Xlog1py | T T | z:T |
Xlogy | T T | z:T |
ZerosLike | T | y:T |
)";
}

}  // namespace runnel::internal
