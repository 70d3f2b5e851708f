"""Reading and writing the files of vcrpy, cassetter and HAR."""
