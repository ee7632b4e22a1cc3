"""The Elman network, which is the plain recurrent one."""
