from .joining import join as join
from .membership import init as init
from .membership import invite as invite
from .membership import revoke as revoke
from .serving import serve as serve
