from .codes import CODES, add_codes, create_codes, describe_codes, forget_codes, has_codes, is_codes, keep_only, read_back, read_codes, read_labels, restore_index, write_labels, write_piece
from .conditional_file import ConditionalFile
from .dataset import FILES, FileCounts, LABELS, NOTES, ORIGINS, check_notes, create_beside, create_rows, is_dataset, key_of
from .fingerprints import digest, list_files, stamp, to_json_value
from .lock import output_lock
from .moving import move_store
from .origins import move_origins, read_origins
from .output_folder import METRICS, MODEL, PATCHES, PICTURE, PUBLISHED, REPORT, STATE, VERSIONS, check_new_file, check_ours, check_output, check_place, check_store, is_output, metrics_beside, private_folder, scratch_beside, writing_to
from .ownership import ATTEMPT, DIGEST, draft_of, entries_named, remove_if_empty, remove_named
from .source_state import SourceChangedError, SourceState, blaming_changes, short_hash, unchanged_meanwhile
from .zarr_stores import MARKERS, attributes_of, create_array, is_zarr, open_to_read, open_to_write, read_chunk_file, remove_store, store_at

__all__ = ['ATTEMPT', 'CODES', 'ConditionalFile', 'DIGEST', 'FILES', 'FileCounts', 'LABELS', 'MARKERS', 'METRICS', 'MODEL', 'NOTES', 'ORIGINS', 'PATCHES', 'PICTURE', 'PUBLISHED', 'REPORT', 'STATE', 'SourceChangedError', 'SourceState', 'VERSIONS', 'add_codes', 'attributes_of', 'blaming_changes', 'check_new_file', 'check_notes', 'check_ours', 'check_output', 'check_place', 'check_store', 'create_array', 'create_beside', 'create_codes', 'create_rows', 'describe_codes', 'digest', 'draft_of', 'entries_named', 'forget_codes', 'has_codes', 'is_codes', 'is_dataset', 'is_output', 'is_zarr', 'keep_only', 'key_of', 'list_files', 'metrics_beside', 'move_origins', 'move_store', 'open_to_read', 'open_to_write', 'output_lock', 'private_folder', 'read_back', 'read_chunk_file', 'read_codes', 'read_labels', 'read_origins', 'remove_if_empty', 'remove_named', 'remove_store', 'restore_index', 'scratch_beside', 'short_hash', 'stamp', 'store_at', 'to_json_value', 'unchanged_meanwhile', 'write_labels', 'write_piece', 'writing_to']
