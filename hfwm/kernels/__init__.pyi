from .availability import can_use_triton as can_use_triton
from .filtering import restore_repeats as restore_repeats
from .filtering import survivors as survivors
from .hashing import each_row as each_row
from .hashing import hash_tokens as hash_tokens
from .hashing import race as race
