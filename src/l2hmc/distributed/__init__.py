"""Many processes: the launcher that started them, and the engines that join them."""
